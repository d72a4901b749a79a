"""Finished tracks as a few compressed bytes, so that a long run's state stays small."""

import io
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from massloop.state.codec import decode, encode
from massloop.state.task_state import TaskState


@dataclass(frozen=True)
class Packed:
    tracks: bytes
    tally: bytes
    """So that a status need not unpack them."""


@dataclass
class _Tracks:
    tracks: list[TaskState]


def pack(tracks: Iterable[TaskState]) -> bytes:
    """What the tracks came to, without the working notes of any that was cut short."""
    bare = [replace(track, results={}, history=[], changes={}, notes="") for track in tracks]
    return zlib.compress(encode(_Tracks(bare)))


def unpack(data: bytes) -> dict[str, TaskState]:
    return {track.id: track for track in decode(io.BytesIO(zlib.decompress(data)), _Tracks).tracks}
