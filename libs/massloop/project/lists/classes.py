"""Whether a list's answers are classes, and which."""

from collections import Counter
from collections.abc import Sequence

from massloop.domain.scorers.number import is_number
from massloop.project.lists.examples import Example
from massloop.project.lists.mapping import MAX_CHOICES

MAX_NUMBERED_CLASSES = 10
_MAX_LONE_SHARE = 0.1


def are_classes(labels: Sequence[str | None]) -> bool:
    """Whether all answers are short and they repeat. None stands for a long one.

    The share of rows whose answer is seen once is Good and Turing's estimate of the chance that
    the next row has a new one, which a list of choices would forbid.
    """
    counts = Counter(labels)
    names = [name for name in counts if name is not None]
    lone = sum(count == 1 for count in counts.values())
    most = MAX_NUMBERED_CLASSES if all(map(is_number, names)) else MAX_CHOICES
    return (
        None not in counts
        and 2 <= len(names) <= min(most, counts.total() // 2)
        and lone <= max(1, _MAX_LONE_SHARE * counts.total())
    )


class Spellings:
    """How often each class is spelt each way, until there are too many for classes."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, example: Example) -> None:
        if example.answer and (name := example.label):
            key = (name, example.answer)
            if key in self._counts or len(self._counts) < 10 * MAX_CHOICES:
                self._counts[key] += 1

    def commonest(self) -> dict[str, str]:
        ranked = sorted(self._counts, key=lambda key: (self._counts[key], key))
        return dict(ranked)
