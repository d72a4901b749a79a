"""How a generation's weights were made, and how they would be made again."""

from dataclasses import dataclass

from massloop.client.history import Fact, RunIndex
from massloop.errors import InputError
from massloop.v1.results_pb2 import AdapterTrained
from massloop.v1.work_pb2 import Assignment


@dataclass(frozen=True)
class Recipe:
    misranked: list[str]
    """The tasks whose chosen episodes are not those of their recorded ranking."""
    trajectories: dict[str, str]
    """By episode: those that were chosen."""
    building: Assignment
    training: Assignment
    """Each with the settings that it was done under, which in a fork may be another run's."""
    trained: AdapterTrained

    @property
    def dataset(self) -> str:
        return self.training.work.training.dataset


def recipe_of(index: RunIndex, number: int) -> Recipe:
    generation = index.generation(number)
    if generation.trained is None:
        have = ", ".join(str(g.number) for g in index.run.generations if g.trained) or "none"
        raise InputError(
            f"run {index.run.id} trained no adapter for generation {number}, so there is nothing "
            f"to rebuild; those with one: {have}"
        )
    building = _assignment(index, index.of(number, "dataset_built")[0])
    misranked, used = [], dict[str, str]()
    for task_id, task in sorted(generation.task_states.items()):
        if not (chosen := task.chosen) or not chosen.train:
            continue
        building.chosen.append(chosen)
        made = {
            fact.event.attempt.work: fact.event.episode_finished.trajectory
            for fact in index.of(number, "episode_finished", task_id)
        }
        used |= {
            name: one for name, one in made.items() if one in (*chosen.train, *chosen.validation)
        }
        for fact in index.of(number, "episodes_ranked", task_id)[-1:]:
            ranked = fact.event.episodes_ranked
            picks = [[made[name] for name in part] for part in (ranked.train, ranked.validation)]
            if picks != [chosen.train, chosen.validation]:
                misranked.append(task_id)
    training = _assignment(index, index.of(number, "adapter_trained")[0])
    return Recipe(misranked, used, building, training, generation.trained)


def _assignment(index: RunIndex, result: Fact) -> Assignment:
    assigned = index.facts[result.event.cause]
    assert assigned.settings is not None
    return Assignment(
        work=assigned.event.work_assigned.work, settings_json=assigned.settings.to_json()
    )
