"""Records that were rejected, kept until the log shows that none of them was once an event.

Anyone who can write to the log can add a record that does not verify, so one proves nothing. It is
named as the damage only when a controller or a checkpoint counts more events than can be read.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from massloop.state.events import Rejected, Unverified

_MOST = 64


class Rejection(NamedTuple):
    record: int
    """Its place among the mandate's records, from 1."""
    after: int
    """How many events came before it."""
    reason: str
    unverified: bool


@dataclass
class Rejections:
    doubtful: list[Rejection] = field(default_factory=list)
    confirmed: int = 0
    """So many events are known to have the numbers that they were written with."""

    def note(self, record: int, after: int, reason: Rejected) -> None:
        self.doubtful = [one for one in self.doubtful if one.after >= self.confirmed]
        if len(self.doubtful) < _MOST:
            unverified = isinstance(reason, Unverified)
            self.doubtful.append(Rejection(record, after, str(reason)[:200], unverified))

    def first_bad(self) -> str:
        """Where the damage begins, as near as the records show."""
        doubtful = [one for one in self.doubtful if one.after >= self.confirmed]
        if bad := next((one for one in doubtful if one.unverified), None):
            return f"record {bad.record}, where event {bad.after + 1} was, is bad: {bad.reason}"
        lost = f"a record after event {self.confirmed} is missing or out of place"
        if doubtful:
            first = doubtful[0]
            return f"{lost}, and record {first.record} is the first not to follow: {first.reason}"
        return lost
