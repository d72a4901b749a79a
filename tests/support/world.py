"""A simulated deployment around the real `evolve` and `decide`.

A result depends only on its work, so any schedule of the same run must reach the same outcome.
"""

import random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from massloop.client.mandates import draw_up
from massloop.domain.documents import digest_of
from massloop.domain.settings import Settings
from massloop.governance.mandate import SERVICES, GrantedTask, Mandate, mandate_id
from massloop.method.decide import decide
from massloop.method.funds import Funds
from massloop.method.plan import Plan
from massloop.method.selection.ranking import select
from massloop.method.steps import Decision
from massloop.state.events import Rejected, public_key, sign, with_payload
from massloop.state.reducer import evolve
from massloop.state.run import State
from massloop.state.work import SERVICE_FOR, kind_of
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.views.status import status_of

KEYS = {
    name: Ed25519PrivateKey.from_private_bytes(name.encode().ljust(32))
    for name in (*SERVICES, "principal", "approver", "stranger")
}
SMALL = {
    "model": {"name": "simulated"},
    "draw_holdout": False,
    "episode": {"max_tokens": 100},
    "judge": {"max_tokens": 50, "tests": 0},
    "search": {"strategy": "incumbent", "iterations": 2, "max_tokens": 100},
    "collection": {
        "episodes": 3,
        "keep": 1,
        "against_bare": "not_lose",
        "reuse": False,
        "ranking": "ring",
    },
}
_RANKED = {"judge": {"tests": 2}, "collection": {"reuse": True, "ranking": "adaptive"}}
_STAGES = {"blocks": ["reflect", "aggregate"], "rounds": 1, "topologies": 2, "repeats": 2}
STRATEGIES = {
    "incumbent": {},
    "pooled": {"search": {"strategy": "pooled", "iterations": 3, "width": 2}, **_RANKED},
    "staged": {"search": {"strategy": "staged", "staged": _STAGES}, **_RANKED},
}


def named(*parts):
    return digest_of(repr(parts).encode())


def task(name, split="train", **fields):
    sealed = named("sealed", name) if split != "train" or fields.get("guarded") else None
    defaults = {"task": named(name), "workflow": named("first", name), "sealed": sealed}
    return GrantedTask(id=name, split=split, **{**defaults, **fields})


def result_of(work):
    """Mostly good results, with failed contracts and invalid answers among them."""
    dice, made = random.Random(work.seed), named(work.SerializeToString(deterministic=True))
    match kind_of(work):
        case "episode":
            passed = bool(work.episode.workflow) and dice.random() < 0.85
            return results.EpisodeFinished(
                outcome=results.OUTCOME_COMPLETED,
                episode=made,
                trajectory=named("trajectory", work.id),
                workspace=made,
                checks_passed=int(passed),
                checks_total=1,
            )
        case "verdict" if work.verdict.damage and dice.random() < 0.95:
            return results.VerdictReached(winner=1 if work.verdict.a else 2, verdict=made)
        case "verdict":
            return results.VerdictReached(winner=dice.choice([1, 1, 2, 2, 3, 4]), verdict=made)
        case "proposal":
            valid = dice.random() < 0.7
            return results.WorkflowProposed(workflow=made * valid, problem="cut off" * (not valid))
        case "selection":
            return select(work.selection)
        case "review":
            aspect = dice.choice(["wording", "contract_addition", "team"])
            kind = 1 if aspect == "wording" else dice.choice([2, 2, 2, 3])
            return governance.ChangeClassified(change_class=kind, aspects=[aspect], agents=2)
        case "trial":
            return governance.ChecksTried()
        case "labels":
            return results.LabelsReleased()
        case "dataset":
            return results.DatasetBuilt(dataset=made)
        case "training":
            return results.AdapterTrained(adapter=made, rank=8, shift=0.5)
        case "inspection":
            return results.EpisodeInspected(measures={"correct": dice.random() < 0.5})


class World:
    def __init__(self, tasks=None, answer=None, goal=events.GOAL_LOOP, terms=None, **settings):
        """`answer(work)` may give a result in place of the usual one. `terms` alter the mandate."""
        merged = {**SMALL, **settings}
        merged |= {k: SMALL[k] | v for k, v in settings.items() if isinstance(SMALL.get(k), dict)}
        self.settings = Settings.model_validate(merged)
        self.answer = answer or (lambda work: None)
        tasks = tasks or [task("a"), task("b"), task("h", "holdout"), task("t", "test")]
        keys = {name: public_key(KEYS[name]) for name in SERVICES}
        derived = draw_up(self.settings, None, tasks, keys, public_key(KEYS["principal"]))
        approvers = {"approvers": {"second": public_key(KEYS["approver"])}}
        text = Mandate.model_validate(derived.model_dump() | approvers | (terms or {})).to_json()
        self.state, self.focus = State(mandate_id(text), lambda: self.log), "r"
        self.clock, self.log, self.accepted, self.in_flight = 0, [], [], []
        self.plans = {}
        self.act(governance.MandateGranted(mandate_json=text))
        started = events.RunStarted(goal=goal, settings_json=self.settings.to_json())
        self.land(self.record(started))
        self.open()

    def open(self):
        """Record the opening of what is due, so that there is work to hand out."""
        openings = (events.HoldoutDrawn, events.MeasurementOpened, events.CycleOpened)
        while due := [
            d for d in decide(self.plan, {}, 0).decisions if isinstance(d.decision, openings)
        ]:
            assert not self.land(self.record(due[0].decision, generation=due[0].generation))

    @property
    def run(self):
        return self.state.runs[self.focus]

    @property
    def plan(self):
        if self.run not in self.plans:
            self.plans[self.run] = Plan(self.run)
        return self.plans[self.run].refresh()

    @property
    def status(self):
        return status_of(self.state, self.run)

    def record(self, payload, emitter="controller", signer=None, **header):
        self.clock += 1000
        fields = {"mandate": self.state.id, "run": self.focus, "time_ms": self.clock}
        if emitter == "controller":
            fields["seen"] = self.state.sequence
            if isinstance(payload, Decision | events.WorkAssigned):
                fields["method"] = self.plan.version
        fields |= header
        return sign(
            with_payload(events.Event(emitter=emitter, **fields), payload), KEYS[signer or emitter]
        )

    def land(self, record):
        """Why the record was rejected, or an empty string."""
        self.log.append(record)
        try:
            self.accepted.append(event := evolve(self.state, record))
        except Rejected as reason:
            return str(reason)
        for run, plan in self.plans.items():
            if run.state is self.state and run.sequence == self.state.sequence:
                plan.note(event)
        return ""

    def due(self, slots=2):
        """The records that a controller would append now."""
        busy = [held.service for held in self.run.running.values()]
        agenda = decide(
            self.plan, {name: max(slots - busy.count(name), 0) for name in SERVICES}, self.clock
        )
        funds = Funds(self.plan)
        reserved = [funds.take(one) for one in agenda.work]
        return [
            self.record(due.decision, generation=due.generation, cause=due.cause)
            for due in agenda.decisions
        ] + [
            self.record(
                events.WorkAssigned(
                    work=one.work,
                    attempt=one.attempt + 1,
                    replica="x",
                    reserved=int(amount.tokens),
                    reserved_cost=amount.cost,
                ),
                generation=one.generation,
                cause=one.cause,
            )
            for one, amount in zip(agenda.work, reserved, strict=True)
        ]

    def control(self, records):
        """Land a controller's records. Each assignment's result is then on its way."""
        for record in records:
            if not self.land(record) and self.accepted[-1].HasField("work_assigned"):
                held = self.run.running[self.accepted[-1].work_assigned.work.id]
                result = self.answer(held.work) or result_of(held.work)
                self.in_flight.append(self.report(held, result))

    def report(self, held, payload, step=5, **header):
        attempt = events.Attempt(work=held.work.id, number=held.attempt, step=step)
        if kind_of(held.work) in ("episode", "verdict", "proposal"):
            attempt.input_tokens, attempt.output_tokens = 20 * step, 2 * step
        service = SERVICE_FOR[kind_of(held.work)]
        fields = {"emitter": service, "generation": held.generation, "cause": held.cause, **header}
        return self.record(payload, attempt=attempt, **fields)

    def abandon(self, held):
        return self.land(self.record(events.WorkAbandoned(work=held.work.id, attempt=held.attempt)))

    def resume(self, **changes):
        settings = Settings.model_validate({**self.run.settings.model_dump(), **changes})
        resumed = events.RunResumed(settings_json=settings.to_json())
        return self.land(self.record(resumed, cause=self.run.switched))

    def act(self, payload, run="", signer="principal"):
        header = {"run": run, "cause": self.state.last_act}
        return self.land(self.record(payload, "principal", signer, **header))

    def amend(self, **terms):
        amended = Mandate.model_validate(self.state.terms.model_dump() | terms)
        return self.act(governance.MandateAmended(mandate_json=amended.to_json()))

    def answer_change(self, request, approved=True, signer="approver", **fields):
        kind = governance.ChangeApproved if approved else governance.ChangeRejected
        payload = kind(**{"change": request.change, "subject": request.subject, **fields})
        return self.land(self.record(payload, "approver", signer))

    def fork(self, name, at, **changes):
        """Fork the run in focus, and turn to the fork."""
        before = self.run.settings.model_dump()
        merged = {k: before[k] | v if isinstance(v, dict) else v for k, v in changes.items()}
        settings = Settings.model_validate(before | merged).to_json()
        forked = events.RunForked(parent=self.focus, at=at, settings_json=settings)
        reason = self.land(self.record(forked, run=name))
        self.focus = self.focus if reason else name
        return reason

    def restart_from(self, records):
        """Every process has died, and the log holds `records`."""
        self.state = State(self.state.id, lambda: self.log)
        self.log, self.accepted, self.in_flight = [], [], []
        for record in records:
            self.land(record)
        self.resume()
        for held in list(self.run.running.values()):
            self.abandon(held)

    def finish(self, slots=2):
        for _ in range(10_000):
            self.control(self.due(slots))
            if not self.run.active or self.run.blocked:
                return self
            if self.in_flight:
                self.land(self.in_flight.pop(0))
        raise AssertionError("the run does not end")

    def payloads(self, kind):
        return [getattr(event, kind) for event in self.accepted if event.HasField(kind)]

    def work(self):
        return {assigned.work.id: assigned.work for assigned in self.payloads("work_assigned")}

    def outcome(self):
        """All that the run made and asked for, apart from order, attempts and time."""
        status = self.status
        chosen = [{n: t.chosen for n, t in g.task_states.items()} for g in self.run.generations]
        return status.stop_reason, status.generations, chosen, self.work(), self.run.finished
