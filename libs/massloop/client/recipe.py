"""How a generation's weights were made, and how they would be made again."""

from dataclasses import dataclass

from massloop.client.past import Fact, Past
from massloop.errors import InputError
from massloop.method.selection.ranking import select
from massloop.v1.results_pb2 import AdapterTrained, EpisodesRanked
from massloop.v1.work_pb2 import Assignment, Chosen


@dataclass(frozen=True)
class Recipe:
    misranked: list[str]
    """The selections on record that the recorded verdicts do not lead to."""
    trajectories: dict[str, str]
    """By episode: those that the rankings choose, when they are made again."""
    building: Assignment
    training: Assignment
    """Each with the settings that it was done under, which in a fork may be another run's."""
    trained: AdapterTrained

    @property
    def dataset(self) -> str:
        return self.training.work.training.dataset


def recipe_of(past: Past, number: int) -> Recipe:
    generation = past.generation(number)
    if generation.trained is None:
        have = ", ".join(str(g.number) for g in past.run.generations if g.trained) or "none"
        raise InputError(
            f"run {past.run.id} trained no adapter for generation {number}, so there is nothing "
            f"to rebuild; those with one: {have}"
        )
    building = _assignment(past, past.of(number, "dataset_built")[0])
    misranked, used = [], dict[str, str]()
    for task_id in sorted(generation.task_states):
        trajectories = {
            fact.event.attempt.work: fact.event.episode_finished.trajectory
            for fact in past.of(number, "episode_finished", task_id)
        }
        for kind in ("pairs_chosen", "episodes_ranked"):
            for fact in past.of(number, kind, task_id):
                again = select(past.facts[fact.event.cause].event.work_assigned.work.selection)
                if again != getattr(fact.event, kind):
                    misranked.append(f"{fact.event.attempt.work} (event {fact.sequence})")
                if kind == "episodes_ranked" and isinstance(again, EpisodesRanked) and again.train:
                    used |= {name: trajectories[name] for name in (*again.train, *again.validation)}
                    train = [used[name] for name in again.train]
                    validation = [used[name] for name in again.validation]
                    chosen = Chosen(task_id=task_id, train=train, validation=validation)
                    building.chosen.append(chosen)
    training = _assignment(past, past.of(number, "adapter_trained")[0])
    return Recipe(misranked, used, building, training, generation.trained)


def _assignment(past: Past, result: Fact) -> Assignment:
    assigned = past.facts[result.event.cause]
    assert assigned.settings is not None
    return Assignment(
        work=assigned.event.work_assigned.work, settings_json=assigned.settings.to_json()
    )
