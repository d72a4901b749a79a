"""Finished tracks as a few compressed bytes, so that a long run's state stays small."""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from google.protobuf.message import Message

from massloop.core.mandate import GrantedTask
from massloop.core.track import SHARED, Played, Track
from massloop.v1.events_pb2 import IncumbentChosen, SearchClosed
from massloop.v1.results_pb2 import EpisodeFinished, EpisodeInspected
from massloop.v1.work_pb2 import Chosen, Feedback

M = TypeVar("M", bound=Message)


@dataclass(frozen=True)
class Packed:
    tracks: bytes
    tally: bytes
    """So that a status need not unpack them."""


def pack(tracks: Iterable[Track]) -> bytes:
    """What the tracks came to, without their working notes."""
    rows = [
        [
            track.id,
            track.task.id,
            track.task.workflow if track.id == SHARED else None,
            track.first_workflow,
            track.rounds,
            track.done,
            track.opinion,
            track.stages,
            [*map(_text, track.lessons)],
            [*map(_text, (track.incumbent, track.search, track.chosen))],
            (played := track.measured)
            and [played.id, _text(played.episode), _text(played.inspection)],
        ]
        for track in tracks
    ]
    return zlib.compress(json.dumps(rows).encode())


def unpack(data: bytes, tasks: Sequence[GrantedTask]) -> dict[str, Track]:
    granted, tracks = {task.id: task for task in tasks}, {}
    for row in json.loads(zlib.decompress(data)):
        name, task, workflow, first, rounds, done, opinion, stages, lessons, outcome, measured = row
        track = tracks[name] = Track(name, granted[task], stages=stages, opinion=opinion, done=done)
        track.first_workflow, track.rounds = first, rounds
        if name == SHARED:
            track.task = track.task.model_copy(update={"workflow": workflow})
        incumbent, search, chosen = outcome
        track.lessons = tuple(_message(Feedback, text) for text in lessons)
        track.incumbent = _message(IncumbentChosen, incumbent)
        track.search = None if search is None else _message(SearchClosed, search)
        track.chosen = None if chosen is None else _message(Chosen, chosen)
        if measured:
            played, episode, inspection = measured
            inspected = None if inspection is None else _message(EpisodeInspected, inspection)
            track.measured = Played(played, _message(EpisodeFinished, episode), inspected)
    return tracks


def _text(message: Message | None) -> str | None:
    """One character a byte, so that a digest that comes twice is still seen to."""
    if message is None:
        return None
    return message.SerializeToString(deterministic=True).decode("latin-1")


def _message(kind: type[M], text: str) -> M:
    return kind.FromString(text.encode("latin-1"))
