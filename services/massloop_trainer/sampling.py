"""Finds windows in a dataset's file, and draws them as the paper does."""

import random
from dataclasses import dataclass
from pathlib import Path

from massloop.domain.dataset import DatasetSplit, Window


@dataclass(frozen=True)
class Place:
    """Where a window is, and what a draw needs to know of it."""

    offset: int
    task_id: str
    split: DatasetSplit
    orchestrator: bool
    tokens: int = 0


def index_windows(path: Path) -> list[Place]:
    places = []
    offset = 0
    with path.open("rb") as file:
        for line in file:
            window = Window.model_validate_json(line)
            tokens = len(window.token_ids)
            places.append(Place(offset, window.task_id, window.split, window.orchestrator, tokens))
            offset += len(line)
    return places


def read_window(path: Path, offset: int) -> Window:
    with path.open("rb") as file:
        file.seek(offset)
        return Window.model_validate_json(file.readline())


def draw(places: list[Place], count: int, orchestrator_share: float, seed: int) -> list[Place]:
    """Training windows, with replacement: a task uniformly, then a part, then one of its windows.

    A task that has windows of one part only always gives that part.
    """
    by_task: dict[str, dict[bool, list[Place]]] = {}
    for place in places:
        if place.split == "train":
            by_task.setdefault(place.task_id, {}).setdefault(place.orchestrator, []).append(place)
    tasks = list(by_task.values())
    chance = random.Random(seed)
    drawn = []
    for _ in range(count):
        parts = chance.choice(tasks)
        orchestrator = chance.random() < orchestrator_share
        drawn.append(chance.choice(parts.get(orchestrator) or parts[not orchestrator]))
    return drawn


def rivals_of(places: list[Place]) -> dict[int, int]:
    """By offset: for a chosen conversation, the one that lost to it, if each is one window."""
    by_task: dict[tuple[str, DatasetSplit], list[int]] = {}
    for place in places:
        if place.orchestrator:
            by_task.setdefault((place.task_id, place.split), []).append(place.offset)
    return {
        chosen[0]: lost[0]
        for (task_id, split), lost in by_task.items()
        if split == "rejected" and len(lost) == 1
        if len(chosen := by_task.get((task_id, "train"), [])) == 1
    }
