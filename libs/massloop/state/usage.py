"""The tokens that finished work took, by what it was for."""

from dataclasses import dataclass, field

from massloop.domain.workload import Activity, Size
from massloop.state.task_state import SHARED
from massloop.state.work import OpenWork, Tokens
from massloop.v1.work_pb2 import PURPOSE_MEASUREMENT, PURPOSE_SEARCH


@dataclass(slots=True)
class Used:
    count: int = 0
    total: Tokens = field(default_factory=Tokens)
    largest: Tokens = field(default_factory=Tokens)

    def add(self, tokens: Tokens) -> None:
        self.count += 1
        self.total.input += tokens.input
        self.total.output += tokens.output
        self.largest.input = max(self.largest.input, tokens.input)
        self.largest.output = max(self.largest.output, tokens.output)

    @property
    def mean(self) -> Size:
        return Size(self.total.input / self.count, self.total.output / self.count)


def activity_of(held: OpenWork, shared: bool) -> Activity:
    """For work that uses tokens. `shared` is whether its cycle has one search for all tasks."""
    work = held.work
    searches = work.purpose == PURPOSE_SEARCH and (work.scope == SHARED or not shared)
    if held.kind == "proposal":
        return "proposal"
    if held.kind in ("verdict", "likelihood"):
        return "search_verdict" if searches else "verdict"
    if work.purpose == PURPOSE_MEASUREMENT:
        return "measurement" if held.generation else "baseline"
    return "search" if searches else "collection"
