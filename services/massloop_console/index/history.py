"""A run as it stood after each event, noted as the log is read."""

import json
from typing import NamedTuple

from massloop.state.run import Run
from massloop.views.status import generation_status, standing_of

SHOWN_GENERATIONS = 12


class Counters(NamedTuple):
    """What the state knows without walking the run's tasks."""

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
    def of(cls, run: Run) -> "Counters":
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


class GenerationRow(NamedTuple):
    number: int
    status: str
    parent: int | None
    adapter: str | None


class GenerationChanges:
    """The latest generations' statuses, worked out again only when one can have changed."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, GenerationRow]] = {}
        self._searching = True

    def after(self, run: Run, kind: str) -> str:
        """Their rows as JSON, or an empty string if that kind of event has changed none."""
        latest, shown = run.generations[-1], run.generations[-SHOWN_GENERATIONS:]
        if kind == "search_closed" or latest.number not in self._known:
            tasks = (task for task in latest.task_states.values() if task.task.split == "train")
            self._searching = any(task.search is None for task in tasks)
        changed = False
        for one in shown:
            inputs = one.outcome or (
                self._searching,
                any(change.approved is None for change in one.changes.values()),
                bool(one.unfinished["train"]),
                bool(one.episodes_chosen),
                one.trained is None,
                one.measuring,
            )
            if self._known.get(one.number, (None,))[0] != inputs:
                now = generation_status(run, one)
                row = GenerationRow(now.number, now.status, now.parent, now.adapter_digest)
                self._known[one.number], changed = (inputs, row), True
        return json.dumps([self._known[one.number][1] for one in shown]) if changed else ""
