"""Simulated logs, which between them take every kind of decision.

They are stored without their signatures, which do not compress. Ed25519 gives the same ones again.
"""

import random
from contextlib import suppress
from datetime import UTC, datetime

from massloop.domain.presets import PRESETS
from massloop.domain.study import Arm, Study
from massloop.state.events import Rejected
from massloop.state.reducer import evolve
from massloop.state.run import State
from massloop.state.work import kind_of
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.views.status import status_of
from tests.support.walk import Walk
from tests.support.world import KEYS, STRATEGIES, World, named, result_of, task

ONE = [task("a", guarded=True), task("h", "holdout")]
SKIP = {"against_bare": "skip"}


def graded(work):
    """A judge with probabilities and a lean to A, and guards that sometimes fail."""
    dice, result = random.Random(work.seed + 1), result_of(work)
    if kind_of(work) == "verdict":
        result.preference, result.first = round(dice.random() ** 0.8, 6), 0.55
        result.winner = results.WINNER_A if result.preference > 0.5 else results.WINNER_B
    elif kind_of(work) == "inspection":
        result.disqualified = dice.random() < 0.1
    return result


def pooled():
    search = {"strategy": "pooled", "iterations": 5}
    collection = {"episodes": 6, "keep": 3, "reuse": True, "ranking": "adaptive"}
    return World(ONE, graded, search=search, collection=collection, judge={"tests": 2}).finish()


def staged():
    def answer(work):
        if kind_of(work) == "review":
            return governance.ChangeClassified(change_class=2, aspects=["team"], agents=2)
        if kind_of(work) == "proposal":
            return results.WorkflowProposed(workflow=named(work.id))
        return graded(work)

    stages = {"rounds": 2, "topologies": 3, "repeats": 2}
    search = {"strategy": "staged", "staged": stages}
    tasks = [task("a"), task("b")]
    return World(tasks, answer, generations=1, search=search, collection=SKIP).finish()


def paper():
    preset = {key: PRESETS["paper"][key] for key in ("search", "judge", "collection")}
    preset["search"] = preset["search"] | {"iterations": 4}
    preset["collection"] = preset["collection"] | SKIP | {"episodes": 7, "keep": 4, "opponents": 4}
    return World([task("a")], graded, generations=1, **preset).finish()


def merged_then_studied():
    training, terms = {"rank": 8, "max_rank": 8}, {"standing": {"promotion": True}}
    tasks = [task("a"), task("t", "test")]
    world = _small(tasks, graded, terms=terms, training=training)
    while world.finish().run.blocked:
        world.answer_change(next(iter(world.run.waiting.values())).request)
    adapter = world.run.generations[2].weights.adapter
    arms = (Arm(name="0", run="r"), Arm(name="2", run="r", generation=2, adapter=adapter))
    study = Study(subject="r", arms=arms, repeats=2, judged=True)
    _start(world, "study", events.GOAL_STUDY, study_json=study.to_json())
    _start(world, "episode", events.GOAL_EPISODE)
    world.act(governance.GenerationRolledBack(to=1), "r")
    world.act(governance.ArtifactErased(digest=adapter))
    return world


def diverged():
    def answer(work):
        trained = work.id.startswith("g1/h")
        if kind_of(work) == "inspection":
            return results.EpisodeInspected(measures={"correct": not trained})
        if kind_of(work) == "episode":
            episode = result_of(work)
            episode.checks_passed = int(not work.id.startswith("g0/"))
            return episode
        return None

    tasks = [task("a"), *(task(f"h{number}", "holdout") for number in range(5))]
    world = _small(tasks, answer, generations=1).finish()
    world.answer_change(next(iter(world.run.waiting.values())).request, approved=False, reason="no")
    return world.finish()


def barren():
    def answer(work):
        return results.EpisodeFinished(outcome=results.OUTCOME_MAX_TURNS, episode=named(work.id))

    return _small([task("a")], answer, generations=None).finish()


def unchanged():
    def answer(work):
        return kind_of(work) == "training" and results.AdapterTrained(adapter=named(0), rank=8)

    return _small([task("a")], answer).finish()


def unsound():
    def answer(work):
        return governance.ChecksTried(passed=["guards/a.sh"])

    return World([task("a", guarded=True, scripted=True)], answer).finish()


def deadly():
    """An episode and a proposal keep killing their replicas."""
    world = World([task("a")], graded, generations=1, limits={"deaths": 3}, collection=SKIP)
    while world.run.active:
        world.control(world.due(1))
        for held in list(world.run.running.values()):
            if held.work.id in ("g1/a/proposal-1", "g1/a/collect-1"):
                died = events.WorkAbandoned(work=held.work.id, attempt=held.attempt, died=True)
                world.land(world.record(died))
            elif kind_of(held.work) == "episode":
                world.land(world.report(held, results.RecallIssued(retry=1), step=1))
            elif kind_of(held.work) == "training":
                progress = results.TrainingProgressed(step=1, checkpoint=named(1))
                world.land(world.report(held, progress, step=1))
        while world.in_flight:
            world.land(world.in_flight.pop())
    return world


def limited():
    """Each budget and limit in turn, and then the end."""
    ancestor = {"mandate": "0" * 64, "run": "r", "generation": 1, "adapter": named(1)}
    ancestor |= {"events": 1, "root": "0" * 64}
    world = World(ONE, graded, terms={"ancestor": ancestor}, budget={"tokens": 600}).finish()
    world.resume(budget={"hours": 0.005})
    world.finish().amend(limits={"tokens": world.state.tokens_spent + 300})
    world.resume(budget={})
    world.finish().amend(limits={"expires": datetime.fromtimestamp(world.clock / 1000 + 5, UTC)})
    world.resume()
    world.finish().land(world.record(events.RunCancelled(), cause=world.run.switched))
    world.land(world.record(events.RunPaused(), signer="stranger"))
    world.land(world.record(governance.AncestorRevoked(), run=""))
    return world


def walked(seed):
    walker = Walk(seed)
    for _ in range(200):
        walker.step()
    if seed == 0:
        walker.world.act(governance.MandateRevoked())
    walker.settle()
    return walker.world


def _small(tasks, answer, **settings):
    return World(tasks, answer, search={"iterations": 0}, collection=SKIP, **settings)


def _start(world, name, goal, **fields):
    settings = world.run.settings.to_json()
    started = events.RunStarted(goal=goal, settings_json=settings, **fields)
    assert not world.land(world.record(started, run=name))
    world.focus = name
    world.finish()


def histories():
    stories = (pooled, staged, paper, merged_then_studied, diverged, barren, unchanged, unsound)
    worlds = {story.__name__: story() for story in (*stories, deadly, limited)}
    worlds |= {f"walk {seed}": walked(seed) for seed in range(3 * len(STRATEGIES))}
    _require_everything(worlds.values())
    keys = {name: key.private_bytes_raw().hex() for name, key in KEYS.items()}
    return {"keys": keys, "logs": {name: _stored(world) for name, world in worlds.items()}}


def _require_everything(worlds):
    seen = {event.WhichOneof("payload") for world in worlds for event in world.accepted}
    kinds = {field.name for field in events.Event.DESCRIPTOR.oneofs_by_name["payload"].fields}
    assert kinds - seen == {"checkpoint_signed"}, f"no history has {kinds - seen}"
    reasons = {stop.reason for world in worlds for stop in world.payloads("run_stopped")}
    assert set(events.StopReason.values()) - reasons == {0}, f"the stops are only {reasons}"


def _stored(world):
    names = {key.public_key().public_bytes_raw(): name for name, key in KEYS.items()}
    state, records = State(world.state.id, world.log.copy), []
    for record in world.log:
        signed, before = events.SignedEvent.FromString(record), state.sequence
        with suppress(Rejected):
            evolve(state, record)
        records.append([names[signed.key], signed.body.decode("latin-1"), state.sequence > before])
    runs = (status_of(world.state, run) for run in world.state.runs.values())
    return {
        "mandate": world.state.id,
        "records": records,
        "runs": [status.model_dump(mode="json") for status in runs],
    }
