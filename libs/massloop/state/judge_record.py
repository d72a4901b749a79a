"""How the judge did on pairs with a known answer."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from massloop.v1 import results_pb2 as results
from massloop.v1.work_pb2 import DAMAGE_LENGTHENED, VerdictWork

JudgeStanding = Literal["better_than_chance", "unproven", "at_chance"]

_Z = 1.96
_USEFUL = 0.75
_MILLION = 1_000_000


@dataclass
class JudgeRecord:
    """Whole numbers only, so that the order of the verdicts does not show."""

    pairs: Counter[int] = field(default_factory=Counter)
    halves: Counter[int] = field(default_factory=Counter)
    """By damage. The right answer earns two, and a tie or an invalid verdict one."""
    ordered: int = 0
    first_millionths: int = 0
    margin_millionths: int = 0
    """For one way of a panel: the sum of its margins' sizes."""
    lead_by_length: dict[bool, int] = field(default_factory=dict)
    """Right verdicts less wrong ones, by whether the right side was the longer. A pair of one
    length is in both."""

    def note(self, asked: VerdictWork, verdict: results.VerdictReached) -> None:
        if verdict.untestable or asked.damage == DAMAGE_LENGTHENED:
            return
        right, wrong = results.WINNER_A, results.WINNER_B
        if not asked.a:
            right, wrong = wrong, right
        self.pairs[asked.damage] += 1
        self.halves[asked.damage] += (earned := {right: 2, wrong: 0}.get(verdict.winner, 1))
        gap = verdict.length_gap if asked.a else -verdict.length_gap
        for longer in (gap > 0,) if gap else (False, True):
            self.lead_by_length[longer] = self.lead_by_length.get(longer, 0) + earned - 1
        if verdict.HasField("first") and 0 <= verdict.first <= 1:
            self.ordered += 1
            self.first_millionths += round(verdict.first * _MILLION)

    @property
    def accuracy(self) -> float:
        return round(self.halves.total() / (2 * self.pairs.total()), 6)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        count, share = self.pairs.total(), self.accuracy
        centre, scale = share + _Z * _Z / (2 * count), 1 + _Z * _Z / count
        reach = _Z * math.sqrt(share * (1 - share) / count + _Z * _Z / (4 * count * count))
        return round((centre - reach) / scale, 6) + 0.0, round((centre + reach) / scale, 6)

    @property
    def position_bias(self) -> float | None:
        """The probability given to whichever is shown first, less a half."""
        if not self.ordered:
            return None
        return round(self.first_millionths / (_MILLION * self.ordered) - 0.5, 6) + 0.0

    @property
    def standing(self) -> JudgeStanding:
        """A few pairs prove nothing either way, so chance too must be shown.

        The wrong side may be the longer in most pairs, or the shorter. So a judge that is not
        mostly right where length is no help has shown only its taste in length.
        """
        if not self.pairs:
            return "unproven"
        low, high = self.interval
        if low > 0.5 and all(lead > 0 for lead in self.lead_by_length.values()):
            return "better_than_chance"
        return "at_chance" if high < _USEFUL else "unproven"


def note_ways(
    records: dict[str, JudgeRecord], asked: VerdictWork, verdict: results.VerdictReached
) -> None:
    """Each way of a panel, as if it had given the verdict alone."""
    for way, margin in verdict.margins.items():
        winner = results.WINNER_A if margin > 0 else results.WINNER_B
        alone = results.VerdictReached(winner=winner if margin else results.WINNER_TIE)
        if way == "compare" and verdict.HasField("first"):
            alone.first, alone.length_gap = verdict.first, verdict.length_gap
        record = records.setdefault(way, JudgeRecord())
        record.note(asked, alone)
        record.margin_millionths += round(min(abs(margin), _MILLION) * _MILLION)
