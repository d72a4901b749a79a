"""A seeded walk that mixes all that services, operators and people can legitimately do."""

import random
from datetime import UTC, datetime

from massloop.method.plan import Plan
from massloop.state.work import kind_of
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from tests.support.world import STRATEGIES, World, named, task

TASKS = [
    [task("a"), task("h", "holdout")],
    [task("a", guarded=True, scripted=True), task("t", "test")],
    [task("a", guarded=True, scripted=True, sealed=named("mended")), task("h", "holdout")],
    [task("a", "holdout"), task("b", workflow=None)],
]
STANDING = [{}, {"promotion": True}, {"contracts": "any", "agents": 9, "promotion": True}]
FORKS = [
    {},
    {"seed": 7},
    {"search": {"strategy": "pooled", "width": 3}},
    {"search": STRATEGIES["staged"]["search"]},
    {"collection": {"reuse": True}, "judge": {"tests": 1}},
    {"generations": 1},
    {"search": {"iterations": 0}},
    {"search": {"iterations": 3}},
    {"collection": {"episodes": 1, "against_bare": "skip"}},
    {"judge": {"facts_first": False}},
    {"training": {"enabled": False}},
]


class Walk:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        terms = {"standing": dice.choice(STANDING), "limits": {}, "gate": "before_adoption"}
        small = {"episodes": 2, "against_bare": dice.choice(["skip", "not_lose"])}
        settings = list(STRATEGIES.values())[seed % len(STRATEGIES)]
        settings = settings | {"collection": settings.get("collection", {}) | small}
        self.world = World(dice.choice(TASKS), terms=terms, seed=seed, **settings)

    def control(self):
        records = self.world.due(self.dice.randint(1, 3))
        if self.dice.random() < 0.1:
            self.disturb()  # Something lands between the decision and its record.
        focus = self.world.focus
        for record in records:
            self.world.focus = events.Event.FromString(
                events.SignedEvent.FromString(record).body
            ).run
            self.world.control([record])
        self.world.focus = focus

    def deliver(self):
        if flying := self.world.in_flight:
            record = flying.pop(self.dice.randrange(len(flying)))
            for _ in range(self.dice.choice([1, 1, 1, 2])):
                self.world.land(record)

    def answer(self):
        if waiting := list(self.world.run.waiting.values()):
            self.world.answer_change(self.dice.choice(waiting).request, self.dice.random() < 0.7)

    def fail(self):
        if not self.world.run.running:
            return
        world, held = self.world, self.dice.choice(list(self.world.run.running.values()))
        if kind_of(held.work) == "episode":
            world.land(world.report(held, results.HandoffChecked(snapshot=named(1)), step=1))
        if failure := self.dice.randint(0, 4):
            world.land(world.report(held, events.WorkFailed(failure=failure), step=2))
        else:
            world.abandon(held)

    def amend(self):
        dice, soon = self.dice, datetime.fromtimestamp(self.world.clock / 1000 + 9, UTC)
        limits = [{}, {}, {"generations": 1}, {"expires": soon}, {"tokens": 3_000}]
        choices = {
            "gate": ["before_trial", "before_adoption"],
            "standing": STANDING,
            "tasks": TASKS,
            "limits": limits,
        }
        self.world.amend(**{k: dice.choice(v) for k, v in choices.items() if dice.random() < 0.5})

    def fork(self):
        world = self.world
        if len(world.state.runs) < 3:
            at = self.dice.randint(world.run.first, world.state.sequence)
            world.fork(f"f{len(world.log)}", at, **self.dice.choice(FORKS))

    def disturb(self):
        world, dice = self.world, self.dice
        back = governance.GenerationRolledBack(to=dice.randint(0, 1))
        dice.choice(
            [
                *[self.fail, self.amend] * 3,
                self.fork,
                lambda: world.act(back, world.focus),
                lambda: world.act(governance.MandateSuspended()),
                lambda: world.land(world.record(events.RunPaused(), cause=world.run.switched)),
                lambda: world.resume(generations=dice.randint(1, 3)),
                lambda: setattr(world, "focus", dice.choice(list(world.state.runs))),
            ]
        )()

    def mend(self):
        world = self.world
        if world.state.suspended:
            world.act(governance.MandateResumed())
        elif not world.run.active and not world.run.completed:
            if world.status.stop_reason.startswith("mandate_"):
                world.amend(limits={})
            world.resume()

    def step(self):
        moves = (self.control, self.deliver, self.answer, self.disturb, self.mend)
        self.dice.choices(moves, (8, 10, 2, 2, 2))[0]()

    def settle(self):
        """With no more disturbance, each run comes to an end."""
        world = self.world
        world.amend(limits={})
        for name in list(world.state.runs):
            world.focus = name
            self.mend()
            self.mend()
            while world.finish().run.active and world.run.blocked:
                self.answer()
                check(world)
            assert world.status.stop_reason


def check(world):
    for run in world.state.runs.values():
        assert run.reserved == sum(held.reserved for held in run.running.values())
        assert all(count >= 0 for g in run.generations for count in g.unfinished.values())
        assert run.generations[run.serving].outcome == "promoted"
        assert all(g.outcome for g in run.generations[:-1])
        assert run.generations[-1].outcome or run.cycles <= run.settings.generations
        queued = [waiting.work.id for waiting in Plan(run).refresh().unassigned()]
        assert not set(queued) & set(run.running)
        if run.mandate.gate == "before_trial" and not run.completed:
            unasked = {c.request.origin.replace("proposal", "trial") for c in run.waiting.values()}
            assert not unasked & {*queued, *run.running}
