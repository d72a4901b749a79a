"""Deals windows out to steps and processes. A row of these datasets is one whole batch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from datasets import Dataset

from massloop_trainer.passes import Pass, lay_out
from massloop_trainer.sampling import Place, read_window

VALIDATION_BATCH = 16


class Row(TypedDict):
    offsets: list[int]
    weight: float


class Batch(TypedDict):
    passes: list[Pass]
    pairs: NotRequired[list[list[Pass]]]
    """For each window that has a rival: the passes of the two."""


def training_batches(drawn: list[Place], per_step: int, processes: int) -> Dataset:
    """One for each process in each step. Their gradients are averaged."""
    steps = (drawn[start : start + per_step] for start in range(0, len(drawn), per_step))
    shares = [step[rank::processes] for step in steps for rank in range(processes)]
    return _rows(shares, processes / per_step)


def validation_batches(places: list[Place], processes: int) -> Dataset:
    """Their losses are averaged."""
    size = min(VALIDATION_BATCH, math.ceil(len(places) / processes))
    shares = [places[start : start + size] for start in range(0, len(places), size)]
    return _rows(shares, len(shares) / len(places))


def collate(file: Path, room: int, rivals: Mapping[int, int], rows: list[Row]) -> Batch:
    (row,) = rows

    def laid_out(offsets: Sequence[int]) -> list[Pass]:
        windows = [read_window(file, offset) for offset in offsets]
        return list(lay_out(windows, row["weight"], room)) if windows else []

    return Batch(
        passes=laid_out([offset for offset in row["offsets"] if offset not in rivals]),
        pairs=[laid_out((offset, rivals[offset])) for offset in row["offsets"] if offset in rivals],
    )


def _rows(shares: list[list[Place]], weight: float) -> Dataset:
    return Dataset.from_list(
        [Row(offsets=[place.offset for place in share], weight=weight) for share in shares]
    )
