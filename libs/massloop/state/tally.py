"""What a generation's tracks come to, for its status."""

import json
import math
import zlib

from massloop.domain.documents import digest_of
from massloop.state.generation import Generation
from massloop.state.measured import scores_of
from massloop.state.packing import Packed, pack
from massloop.state.task_state import SHARED, TaskState
from massloop.views.documents import Measurement, Score, View


class Tally(View):
    tasks: int
    tasks_searched: int
    tasks_collected: int
    tasks_finished: int
    workflows: dict[str, str]
    stages: dict[str, float]
    measurements: dict[str, Measurement]
    digest: str
    """Of each track's incumbent and chosen trajectories."""


def tally_of(generation: Generation) -> Tally:
    if generation.packed:
        return Tally.model_validate_json(zlib.decompress(generation.packed.tally))
    every, shared = generation.held.values(), generation.held.get(SHARED)
    tracks = [track for track in every if track.task.split == "train" and track is not shared]
    searches = [track.search for track in tracks if track.search]
    made = {
        track.id: [
            track.incumbent.workflow,
            list(track.chosen.train) if track.chosen else [],
            list(track.chosen.validation) if track.chosen else [],
        ]
        for track in every
    }
    return Tally(
        tasks=len(tracks),
        tasks_searched=len(searches),
        tasks_collected=sum(search.collect for search in searches),
        tasks_finished=sum(track.done for track in tracks),
        workflows={search.task_id: search.workflow for search in searches if search.workflow},
        stages=shared.stages if shared else {},
        measurements={
            split: _measurement([track for track in every if track.task.split == split])
            for split in sorted({track.task.split for track in every} - {"train"})
        },
        digest=digest_of(json.dumps(made, sort_keys=True, separators=(",", ":")).encode()),
    )


def put_away(generation: Generation) -> None:
    """Pack a generation that is over, unless it is still being measured."""
    measuring = generation.outcome == "promoted" and generation.unfinished.total()
    if generation.outcome and not measuring and not generation.packed:
        tally = zlib.compress(tally_of(generation).model_dump_json().encode())
        generation.packed, generation.held = Packed(pack(generation.held.values()), tally), {}


def take_out(generation: Generation) -> None:
    generation.held, generation.packed = dict(generation.task_states), None


def _measurement(tracks: list[TaskState]) -> Measurement:
    inspections = [t.measured.inspection for t in tracks if t.measured and t.measured.inspection]
    return Measurement(
        tasks=len(tracks),
        finished=sum(track.done for track in tracks),
        disqualified=sum(inspection.disqualified for inspection in inspections),
        errors=sum(bool(inspection.measure_error) for inspection in inspections),
        scores={
            name: Score(
                mean=round(math.fsum(value / len(found) for value in found), 6), count=len(found)
            )
            for name, found in scores_of(tracks).items()
        },
    )
