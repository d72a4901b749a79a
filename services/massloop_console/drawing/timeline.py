"""An episode against the clock: a row for each conversation, with its model calls and its gate."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from massloop.domain.records import Episode, Handoff
from massloop_console.index.store import Fact
from massloop_console.transcript import Thread, Transcript

_WIDTH = 97
"""In per cent, which leaves room for a gate at the very end."""


class Span(NamedTuple):
    """Places are in per cent of the timeline's width."""

    thread: Thread
    start: float
    end: float
    ticks: list[float]
    seconds: float
    handoff: Handoff | None


@dataclass(frozen=True)
class Timeline:
    spans: list[Span]
    axis: list[tuple[float, float]]
    """Each mark's place, and its seconds from the start."""


def timeline_of(
    episode: Episode, transcript: Transcript, shown: Sequence[Thread], facts: list[Fact]
) -> Timeline:
    """`facts` are the episode's events. Only they tell when it began and when a gate closed."""
    own = [fact for fact in facts if fact.type != "episode_inspected"]
    times = [time for thread in (transcript.threads[:1] or shown) for time in thread.times]
    # The controller's clock dates the assignment, and an executor's all the rest.
    began = min([own[0].event.time_ms, *times])
    length = max(own[-1].event.time_ms, *times, began + 1) - began

    def place(time_ms: float) -> float:
        return round(_WIDTH * min(max((time_ms - began) / length, 0), 1), 2)

    checked = defaultdict(list)
    for fact in reversed(facts):
        if fact.type == "handoff_checked":
            checked[fact.event.handoff_checked.agent].append(fact.event.time_ms)
    gates: dict[str, tuple[Handoff | None, int]] = {
        handoff.conversation: (
            handoff,
            checked[handoff.agent].pop() if checked[handoff.agent] else 0,
        )
        for handoff in episode.handoffs
    }

    def end_of(thread: Thread) -> tuple[Handoff | None, int]:
        name = thread.conversation.id
        follower = transcript.threads[thread.number : thread.number + 1]
        whole = name.rpartition("-part-")[0] or name
        goes_on = any(other.conversation.id.startswith(f"{whole}-part-") for other in follower)
        handoff, time = (None, 0) if goes_on else gates.get(name) or gates.get(whole, (None, 0))
        return handoff, max(time, thread.delegated_ms, began, *thread.times)

    spans = []
    for thread in shown:
        start, (handoff, end) = thread.delegated_ms or began, end_of(thread)
        earlier = transcript.threads[thread.number - 2] if thread.number > 1 else None
        if earlier and earlier.conversation.delegated_by == thread.conversation.delegated_by:
            start = min(end_of(earlier)[1], end)
        ticks = [place(time) for time in thread.times]
        spans.append(Span(thread, place(start), place(end), ticks, (end - start) / 1000, handoff))
    marks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(0, length / 1000)
    axis = [(place(began + 1000 * s), float(s)) for s in marks if 0 <= 1000 * s <= 0.96 * length]
    return Timeline(spans, axis)
