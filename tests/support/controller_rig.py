"""A real driver, API and replicas on one event loop, with a simulated network and scripted work."""

import asyncio
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from massloop.adapters.home import Home
from massloop.adapters.log.port import Record
from massloop.adapters.rpc.replica import Replica
from massloop.adapters.rpc.transport import UnreachableError
from massloop.client.mandates import draw_up
from massloop.domain.settings import Settings
from massloop.errors import OutageError
from massloop.governance.mandate import SERVICES, Mandate, mandate_id
from massloop.state.events import open_record, public_key, sign, with_payload
from massloop.v1 import controller_pb2 as api
from massloop.v1 import events_pb2 as events
from massloop.v1.governance_pb2 import MandateGranted
from massloop.v1.services_pb2 import CancelAttemptRequest, DescribeReplicaResponse
from massloop.views.documents import RunStatus
from massloop_controller.claims import Claims
from massloop_controller.driver import Driver
from massloop_controller.journal import Journal
from massloop_controller.service import Controller
from tests.support.world import KEYS, SMALL, result_of, task

WORKERS = [name for name in SERVICES if name != "controller"]


class Refused(Exception):
    pass


class Context:
    def __init__(self, peer="ipv4:127.0.0.1:1"):
        self.peer = lambda: peer

    async def abort(self, code, details):
        raise Refused(code, details)


class FlakyLog:
    """The home's log, which can be down for all mandates or refuse those in `refusing`."""

    def __init__(self, log):
        self.log, self.down, self.refusing, self.readers = log, False, {}, []

    def __getattr__(self, name):
        return getattr(self.log, name)

    def check(self, mandate=None):
        if self.down:
            raise OutageError("the log is down")
        if mandate in self.refusing:
            raise self.refusing[mandate]

    def append(self, mandate, *data):
        self.check(mandate)
        return self.log.append(mandate, *data)

    def reader(self, *arguments, **options):
        self.readers.append(FlakyReader(self, self.log.reader(*arguments, **options)))
        return self.readers[-1]


class FlakyReader:
    def __init__(self, log, reader):
        self.log, self.reader, self.polls, self.closed = log, reader, 0, False

    def __getattr__(self, name):
        return getattr(self.reader, name)

    def poll(self, timeout):
        self.log.check()
        self.polls += 1
        return self.reader.poll(timeout)

    def close(self):
        self.closed = True
        self.reader.close()


class Process:
    """A replica, as the fleet's endpoint for it."""

    def __init__(self, rig, name, services, slots):
        keys = {service: KEYS[service] for service in services}
        self.real = Replica(name, keys, rig.log, None, None, rig.home.folder("scratch"), slots)
        self.replica = DescribeReplicaResponse(replica=name, services=services, slots=slots)
        self.address, self.misses, self.dead = f"{name}:1", 0, asyncio.Event()

    @property
    def connected(self):
        return not self.dead.is_set()

    def kill(self):
        self.dead.set()
        self.real.log = SimpleNamespace(append=lambda mandate, record: None)
        self.misses = 1


class Network:
    """In place of the fleet."""

    def __init__(self, handler):
        self.processes, self.handler = {}, handler

    @property
    def live(self):
        return dict(self.processes)

    def serving(self, service):
        answering = (one.replica for one in self.processes.values() if not one.misses)
        return [replica for replica in answering if service in replica.services]

    def gone(self, replica):
        return replica not in self.processes

    def problems(self):
        return []

    async def look_for_newcomers(self):
        pass

    async def deliver(self, process, assignment):
        if process.dead.is_set():
            raise UnreachableError("nobody answers")
        work = asyncio.create_task(process.real.perform(assignment, self.handler, Context()))
        death = asyncio.create_task(process.dead.wait())
        try:
            await asyncio.wait([work, death], return_when=asyncio.FIRST_COMPLETED)
            if death.done():
                # As the fleet does, once its questions go unanswered.
                name = process.real.id
                asyncio.get_running_loop().call_later(0.02, self.processes.pop, name, None)
                raise UnreachableError("nobody answers")
            work.result()
        except Refused as refusal:
            raise OutageError(refusal.args[1]) from None
        finally:
            work.cancel()
            death.cancel()

    async def cancel(self, replica, run, work, attempt, goes_on=False):
        request = CancelAttemptRequest(run=run, work=work, attempt=attempt, goes_on=goes_on)
        if process := self.processes.get(replica):
            await process.real.CancelAttempt(request, Context())


class Rig:
    def __init__(self, folder):
        self.home = Home(folder)
        self.log, self.fleet = FlakyLog(self.home.open_log()), Network(self._work)
        journal, claims = Journal(self.log, KEYS["controller"]), Claims(self.home, embedded=False)
        self.driver = Driver(journal, self.fleet, claims, {public_key(KEYS["principal"])})
        self.api = Controller(self.driver, self.home)
        self.jobs, self.script, self.accepted = [], None, []
        """`await script(job)` comes before each result, and may give one in its place."""
        journal.watchers.append(self._landed)

    def _landed(self, record: Record, reason):
        if not reason:
            self.accepted.append(open_record(record.data)[0])

    async def _work(self, job):
        self.jobs.append(job)
        return (self.script and await self.script(job)) or result_of(job.work)

    def add(self, name, services=WORKERS, slots=0):
        self.fleet.processes[name] = Process(self, name, services, slots)
        return self.fleet.processes[name]

    async def start(self, tasks=1, mandate=None, goal=events.GOAL_EPISODE, terms=None, **settings):
        """A run of `tasks` episodes, under a new mandate unless one is given."""
        settings = Settings.model_validate(SMALL | settings)
        if mandate is None:
            keys = {name: public_key(KEYS[name]) for name in SERVICES}
            granted = [task(f"t{number}") for number in range(tasks)]
            drawn = draw_up(settings, None, granted, keys, public_key(KEYS["principal"]))
            text = Mandate.model_validate(drawn.model_dump() | (terms or {})).to_json()
            mandate = mandate_id(text)
            await self.act(mandate, MandateGranted(mandate_json=text))
        request = api.StartRunRequest(mandate=mandate, goal=goal, settings_json=settings.to_json())
        return self.driver.journal.ledger.find((await self.api.StartRun(request, Context())).run)[1]

    async def act(self, mandate, payload):
        cause = self.driver.journal.ledger.state(mandate).last_act
        header = events.Event(mandate=mandate, emitter="principal", cause=cause, time_ms=1)
        record = sign(with_payload(header, payload), KEYS["principal"])
        await self.api.SubmitAct(api.SubmitActRequest(record=record), Context())

    async def status(self, run):
        reply = await self.api.GetRun(api.GetRunRequest(run=run.id), Context())
        return RunStatus.model_validate_json(reply.status_json)

    async def says(self, run, words):
        while words not in (await self.status(run)).detail:  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def payloads(self, kind, run=None):
        own = (event for event in self.accepted if run is None or event.run == run.id)
        return [getattr(event, kind) for event in own if event.HasField(kind)]


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.005)


async def forever(job=None):
    await asyncio.Event().wait()


@asynccontextmanager
async def driving(folder):
    rig = Rig(folder)
    task = asyncio.create_task(rig.driver.drive())
    try:
        async with asyncio.timeout(120):
            yield rig
        assert not task.done()
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def on_a_rig(test):
    """Turns `async def test(rig)` into a test."""

    def run(tmp_path, monkeypatch):
        for module in ("calls", "driver"):
            monkeypatch.setattr(f"massloop_controller.{module}.RETRY_SECONDS", 0.05)
        monkeypatch.setattr("massloop_controller.driver.IDLE_SECONDS", 0.02)

        async def body():
            async with driving(tmp_path) as rig:
                rig.patch = monkeypatch.setattr
                await test(rig)

        asyncio.run(body())

    return run
