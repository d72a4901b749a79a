"""A run as it stood after each event, noted as the fold passes."""

import json
from bisect import bisect_right
from typing import NamedTuple

from massloop.state.run import Run
from massloop.views.status import generation_status, standing_of

SHOWN_GENERATIONS = 12


class Moment(NamedTuple):
    """What the fold knows without walking the run's tasks."""

    status: str
    stop_reason: str
    serving: int
    episodes: int
    verdicts: int
    proposals: int
    input_tokens: int
    output_tokens: int
    running_ms: int
    running: int
    waiting: int

    @classmethod
    def of(cls, run: Run) -> "Moment":
        return cls(
            *standing_of(run)[:2],
            serving=run.serving,
            episodes=run.finished["episode"],
            verdicts=run.finished["verdict"],
            proposals=run.finished["proposal"],
            input_tokens=run.tokens.input + run.late.input,
            output_tokens=run.tokens.output + run.late.output,
            running_ms=run.running_ms,
            running=len(run.running),
            waiting=len(run.waiting),
        )

    def to_json(self) -> str:
        return json.dumps(self, separators=(",", ":"))


class Stage(NamedTuple):
    number: int
    status: str
    parent: int | None
    adapter: str | None


class Stages:
    """The latest generations' statuses, worked out again only when one can have changed."""

    def __init__(self) -> None:
        self._history: list[tuple[int, tuple[Stage, ...]]] = []
        self._known: dict[int, tuple[object, Stage]] = {}
        self._searching = True

    def note(self, run: Run, sequence: int, kind: str) -> None:
        latest = run.generations[-1]
        if kind == "search_closed" or latest.number not in self._known:
            tracks = (track for track in latest.task_states.values() if track.task.split == "train")
            self._searching = any(track.search is None for track in tracks)
        changed = False
        for one in run.generations[-SHOWN_GENERATIONS:]:
            signs = one.outcome or (
                self._searching,
                any(change.approved is None for change in one.changes.values()),
                bool(one.unfinished["train"]),
                bool(one.episodes_chosen),
                one.trained is None,
            )
            if self._known.get(one.number, (None,))[0] != signs:
                now = generation_status(run, one)
                stage = Stage(now.number, now.status, now.parent, now.adapter_digest)
                self._known[one.number], changed = (signs, stage), True
        if changed:
            shown = run.generations[-SHOWN_GENERATIONS:]
            self._history.append((sequence, tuple(self._known[one.number][1] for one in shown)))

    def at(self, sequence: int) -> tuple[Stage, ...]:
        place = bisect_right(self._history, sequence, key=lambda entry: entry[0])
        return self._history[place - 1][1] if place else ()
