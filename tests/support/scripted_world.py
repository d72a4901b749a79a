"""Scripted results for a `World`, and ways to drive it."""

from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1.governance_pb2 import CHANGE_CLASS_WITHIN_MANDATE, ChangeClassified
from tests.support.world import World, named, task


def episode(asked, passed=1, outcome=results.OUTCOME_COMPLETED):
    return results.EpisodeFinished(
        outcome=outcome, episode=asked.id, trajectory=asked.id, checks_passed=passed, checks_total=1
    )


def scripted(best=(), passed=lambda label: 1, winner=None):
    """All proposals are valid, and the judge prefers labels that come earlier in `best`."""

    def rank(episode_id):
        label = episode_id.rpartition("/")[2]
        return best.index(label) if label in best else len(best) + (label == "bare")

    def answer(asked):
        if asked.HasField("episode"):
            return episode(asked, passed(asked.id.rpartition("/")[2]))
        if asked.HasField("proposal"):
            return results.WorkflowProposed(workflow=named(asked.id))
        if asked.HasField("review"):
            return ChangeClassified(change_class=CHANGE_CLASS_WITHIN_MANDATE)
        if asked.verdict.damage and not winner:
            return results.VerdictReached(winner=1 if asked.verdict.a else 2)
        if asked.HasField("verdict"):
            a, b = rank(asked.verdict.pair.a), rank(asked.verdict.pair.b)
            found = results.WINNER_TIE if a == b else results.WINNER_A + (a > b)
            return results.VerdictReached(winner=winner or found)
        return None

    return answer


def killing(world, deadly, died=True, rounds=400):
    for _ in range(rounds):
        world.control(world.due())
        for held in [held for held in world.run.running.values() if deadly(held.work.id)]:
            lost = events.WorkAbandoned(
                work=held.work.id, attempt=held.attempt, detail="it vanished", died=died
            )
            assert not world.land(world.record(lost))
        while world.in_flight:
            world.land(world.in_flight.pop(0))
    return world


PROMOTES = {"promotion": True}


def proposing(*aspects, kind=governance.CHANGE_CLASS_SCOPE_AFFECTING, agents=2, best=("trial-1",)):
    """Task a's first proposal is such a change, and every other one is wording."""

    def answer(asked):
        if asked.id == "g1/a/proposal-1-review":
            return governance.ChangeClassified(
                change_class=kind, aspects=aspects, agents=agents, summary="s"
            )
        return scripted(best=best)(asked)

    return answer


def governed(answer, standing=PROMOTES, tasks=None, gate="before_trial", **settings):
    terms = {"standing": standing, "gate": gate}
    tasks = tasks or [task("a"), task("b")]
    return World(tasks, answer, terms=terms, **{"generations": 1, **settings}).finish()


def waiting(world):
    (change,) = world.run.waiting.values()
    return change.request
