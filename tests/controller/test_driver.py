import asyncio

import pytest

from massloop.errors import FatalError, OutageError
from massloop.state.run import Run
from massloop.v1 import controller_pb2 as api
from massloop.v1 import events_pb2 as events
from massloop.v1.results_pb2 import HandoffChecked
from massloop_controller import slots
from tests.support.controller_rig import Context, Refused, forever, on_a_rig, until

ONE_CALL = {"max_tokens": 100, "tools": []}


def gated(rig):
    """Each piece of work waits for one release."""
    gate = asyncio.Semaphore(0)

    async def script(job):
        await gate.acquire()

    rig.script = script
    return gate


async def resume(rig, run, **changes):
    settings = run.settings.model_validate(run.settings.model_dump() | changes)
    request = api.ResumeRunRequest(run=run.id, settings_json=settings.to_json())
    await rig.api.ResumeRun(request, Context())


@on_a_rig
async def test_a_later_run_gets_its_share_from_a_big_mandate_with_two_runs(rig):
    gate = gated(rig)
    rig.add("x", slots=4)
    big = await rig.start(tasks=30)
    await until(lambda: len(big.running) == 4)
    sibling = await rig.start(mandate=big.state.id)
    late = await rig.start(tasks=30)
    await rig.says(late, f"every executor slot is taken by other runs ({big.id})")
    for begun in range(5, 15):
        gate.release()
        await until(lambda begun=begun: len(rig.jobs) == begun)
    assert [len(run.running) for run in (big, sibling, late)] == [1, 1, 2]


@on_a_rig
async def test_a_run_that_asks_for_few_slots_is_not_shut_out_by_one_that_asks_for_many(rig):
    gate = gated(rig)
    rig.add("x")
    wide = await rig.start(tasks=20, executors={"slots": 6})
    await until(lambda: len(rig.jobs) == 6)
    narrow = await rig.start(tasks=20, executors={"slots": 1})
    for begun in range(7, 10):
        gate.release()
        await until(lambda begun=begun: len(rig.jobs) == begun)
    assert (len(wide.running), len(narrow.running)) == (5, 1)


@on_a_rig
async def test_runs_that_fail_hang_or_break_the_driver_leave_the_others_alone(rig):
    failing, hanging, broken, refused = [await rig.start(tasks=1) for _ in range(4)]

    async def script(job):
        if job.assignment.run == failing.id:
            raise FatalError("no sandbox")
        if job.assignment.run == hanging.id:
            await forever()

    def decide(plan, *arguments, real=slots.decide):
        return 1 / 0 if plan.run is broken else real(plan, *arguments)

    rig.script, rig.log.refusing[refused.state.id] = script, FatalError("that record is refused")
    rig.patch(slots, "decide", decide)
    rig.add("x")
    sound = await rig.start(tasks=6)
    await until(lambda: sound.completed and failing.stop)
    assert (await rig.status(failing)).detail == "no sandbox"
    await rig.says(broken, "unexpected ZeroDivisionError")
    await rig.says(refused, "that record is refused")
    assert (await rig.status(hanging)).detail == ""

    rig.log.refusing.clear()
    await until(lambda: refused.completed)


@on_a_rig
async def test_an_assignment_is_delivered_though_the_turn_that_saw_it_failed(rig):
    covers, failed = rig.driver.claims.covers, []

    def failing_once(name):
        if rig.payloads("work_assigned") and not failed:
            failed.append(name)
            raise OSError("too many open files")
        return covers(name)

    run = await rig.start()
    await until(lambda: run in rig.driver.driven)
    rig.patch(rig.driver.claims, "covers", failing_once)
    rig.add("x")
    await until(lambda: run.completed)
    assert failed


@on_a_rig
async def test_a_turn_does_not_look_at_runs_that_have_ended(rig):
    rig.add("x")
    ended = [await rig.start() for _ in range(3)]
    await until(lambda: all(run.completed for run in ended) and not rig.driver.driven)
    seen = set()

    def spy(run, name):
        seen.add(run)
        return object.__getattribute__(run, name)

    rig.script = forever
    moving = await rig.start()
    await until(lambda: rig.jobs[-1].assignment.run == moving.id)
    rig.patch(Run, "__getattribute__", spy)
    polls = rig.log.readers[0].polls
    await until(lambda: rig.log.readers[0].polls > polls + 3)
    assert seen == {moving}


@on_a_rig
async def test_cancelling_calls_off_the_work_for_good_and_frees_its_slots(rig):
    rig.script = forever
    process = rig.add("x", slots=2)
    run = await rig.start(tasks=5)
    await until(lambda: len(rig.jobs) == 2)
    other = await rig.start(tasks=2)
    rig.script = None
    for _ in range(2):
        await rig.api.CancelRun(api.CancelRunRequest(run=run.id, operator="ada"), Context())
    await until(lambda: other.completed and not process.real._open)
    assert [job.goes_on for job in rig.jobs[:2]] == [False, False]
    assert (await rig.status(run)).stop_reason == "cancelled"
    assert [event.operator for event in rig.payloads("run_cancelled")] == ["ada"]
    with pytest.raises(Refused, match="cancelled"):
        await resume(rig, run)


@on_a_rig
async def test_a_budget_can_be_raised_while_a_run_moves_and_after_it_has_stopped(rig):
    gate = asyncio.Event()

    async def script(job):
        job.usage.output_tokens = 100
        await gate.wait()

    rig.script = script
    rig.add("x")
    run = await rig.start(tasks=4, budget={"tokens": 100}, episode=ONE_CALL)
    await until(lambda: run.running)
    await resume(rig, run, budget={"tokens": 200})
    await until(lambda: len(run.running) == 2)
    gate.set()
    await until(lambda: run.stop)
    assert (await rig.status(run)).stop_reason == "token_budget"
    await resume(rig, run, budget={"tokens": 450})
    await until(lambda: run.completed)
    assert len(rig.jobs) == 4


@on_a_rig
async def test_two_runs_do_not_both_promise_their_mandates_last_tokens(rig):
    rig.script, set_aside = forever, []
    rig.driver.journal.watchers.append(lambda record, reason: set_aside.append(reason))
    one = await rig.start(tasks=4, terms={"limits": {"tokens": 300}}, episode=ONE_CALL)
    two = await rig.start(mandate=one.state.id, episode=ONE_CALL)
    rig.add("x", slots=8)
    await until(lambda: len(rig.jobs) == 3)
    assert len(one.running) + len(two.running) == 3
    assert not any(set_aside)


@on_a_rig
async def test_budget_is_not_promised_to_work_for_slots_that_the_run_may_not_use(rig):
    async def script(job):
        if job.work.HasField("episode") and job.work.task_id != "t0":
            await forever()

    rig.script = script
    rig.add("x", slots=50)
    limits = {"executors": {"slots": 2}, "budget": {"tokens": 5_000}, "episode": ONE_CALL}
    run = await rig.start(tasks=10, goal=events.GOAL_LOOP, **limits)
    await until(lambda: any(job.work.HasField("proposal") for job in rig.jobs))
    assert len(rig.driver.roster.queues(run)["executor"]) > 10


@on_a_rig
async def test_a_log_that_is_down_is_named_by_status_and_is_nobodys_fault(rig):
    gate = asyncio.Event()

    async def script(job):
        await gate.wait()
        if job.work.task_id == "t0":
            await job.report(HandoffChecked())

    rig.script = script
    rig.add("x")
    run = await rig.start(tasks=2, limits={"failures_in_a_row": 1})
    await until(lambda: len(rig.jobs) == 2)
    rig.log.down = True
    gate.set()
    await rig.says(run, "the log is down")
    await until(lambda: len(rig.driver.calls.errors(run)) == 2)
    rig.log.down = False
    await until(lambda: run.stop)
    assert run.completed
    assert [one.failure for one in rig.payloads("work_failed")] == [events.FAILURE_OUTAGE]
    assert not rig.payloads("work_abandoned")


@on_a_rig
async def test_an_outage_is_waited_out_and_the_run_widens_again_before_any_result(rig):
    async def down(job):
        raise OutageError("the store is down")

    rig.script = down
    rig.add("x")
    run = await rig.start(tasks=2)
    await rig.says(run, "the executor is waiting out an outage: the store is down")
    await until(lambda: not run.running)
    rig.script = forever
    await until(lambda: len(run.running) == 2)


@on_a_rig
async def test_only_a_replica_that_broke_off_under_the_work_has_died(rig):
    rig.script = forever
    run = await rig.start()

    async def lose(name, how):
        process, begun = rig.add(name), len(rig.jobs)
        await until(lambda: len(rig.jobs) > begun)
        how(process)
        await until(lambda: not run.running)
        return process

    def drain_and_overstay(process):
        process.replica.ClearField("services")
        process.kill()

    await lose("drained", drain_and_overstay)
    await lose("killed", lambda process: process.kill())
    frozen = await lose("frozen", lambda process: rig.fleet.processes.pop("frozen"))
    assert [lost.died for lost in rig.payloads("work_abandoned")] == [False, True, False]
    await rig.says(run, "no executor answers")

    frozen.replica.ClearField("services")
    rig.fleet.processes["frozen"] = frozen
    await until(lambda: not frozen.real._open)
    assert rig.jobs[-1].goes_on


@on_a_rig
async def test_work_that_kills_its_replica_is_skipped_and_its_neighbours_are_not(rig):
    deaths = []

    async def script(job):
        replica = job.assignment.replica
        if job.work.task_id == "t0":
            await asyncio.sleep(0.05)
            rig.fleet.processes[replica].kill()
            deaths.append(rig.add(f"x{len(deaths) + 1}", ["executor"]))
            await forever()
        # Long enough to be there whenever the culprit is.
        await until(lambda: "g0/t0" not in " ".join(run.running))

    rig.script = script
    run = await rig.start(tasks=3)
    rig.add("x0", ["executor"])
    await until(lambda: run.stop)
    (culprit,) = (await rig.status(run)).set_aside
    assert "t0" in str(culprit)
    assert len(deaths) == run.settings.limits.deaths


@on_a_rig
async def test_status_names_keys_that_are_wrong_and_work_that_is_quiet(rig):
    rig.script = forever
    process = rig.add("x")
    run = await rig.start()
    await until(lambda: rig.jobs)
    run.last_ms -= 6 * 60_000
    await rig.says(run, "no event for 6 minutes; the executor at x:1 is still working on g0/t0")
    process.misses = 1
    await rig.says(run, "does not answer")
    rig.patch(rig.driver.journal, "key", "0" * 64)
    await rig.says(run, "the mandate names other keys")
    rig.patch(rig.driver, "_trusted", ())
    await rig.says(run, "does not trust the mandate's principal")
