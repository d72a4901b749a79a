"""Finished tasks as a few compressed bytes, so that a long run's state stays small."""

import io
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from massloop.state.codec import decode, encode
from massloop.state.task_state import TaskState


@dataclass(frozen=True)
class Packed:
    tasks: bytes
    tally: bytes
    """So that a status need not unpack them."""


@dataclass
class _Tasks:
    tasks: list[TaskState]


def pack(tasks: Iterable[TaskState]) -> bytes:
    return zlib.compress(encode(_Tasks([task.outcome() for task in tasks])))


def unpack(data: bytes) -> dict[str, TaskState]:
    return {task.id: task for task in decode(io.BytesIO(zlib.decompress(data)), _Tasks).tasks}
