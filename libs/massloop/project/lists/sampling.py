"""Drawing the splits of a list as it is read, in memory that does not grow with it.

An input's rank is a hash of the seed and its text, and each split keeps only its lowest ranks. So
the draw does not depend on the order of the rows, and rows of one input meet wherever they stand.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable

from massloop.domain.scorers.forms import folded
from massloop.domain.task import MAX_TASKS, Split
from massloop.project.lists.examples import Example
from massloop.project.lists.mapping import SampleSizes

POOL = 3 * MAX_TASKS
"""Inputs that a split keeps to draw from. Classes get the shares that they have among these."""
_PRECEDENCE: tuple[Split, ...] = ("test", "holdout", "train")


class _Pool:
    def __init__(self) -> None:
        self.examples: dict[bytes, Example] = {}
        self._highest = b"\xff" * 17

    def add(self, rank: bytes, example: Example) -> None:
        if rank <= self._highest:
            self.examples[rank] = example
            if len(self.examples) >= 2 * POOL:
                kept = sorted(self.examples)[:POOL]
                self.examples = {rank: self.examples[rank] for rank in kept}
                self._highest = kept[-1]

    def lowest(self) -> list[Example]:
        return [self.examples[rank] for rank in sorted(self.examples)[:POOL]]


class Sampler:
    """One example for each input. One that is in two splits stays in the one nearer to test."""

    def __init__(self, seed: int) -> None:
        self._key = seed.to_bytes(8)
        self._pools = {split: _Pool() for split in _PRECEDENCE}
        self.repeats = 0
        """Rows dropped for the input of another. In a long list, only those that were noticed."""

    def add(self, example: Example) -> None:
        text = folded(f"{example.system} {example.input}").encode()
        rank = hashlib.blake2b(text, digest_size=16, key=self._key).digest()
        own = example.split or "train"
        for split, pool in self._pools.items():
            if rank in pool.examples:
                self.repeats += 1
                if _PRECEDENCE.index(split) <= _PRECEDENCE.index(own):
                    return
                del pool.examples[rank]
        self._pools[own].add(rank, example)

    def pools(self) -> dict[Split, list[Example]]:
        """Each split's examples in an order drawn by the seed. Those of no split are in train."""
        return {split: pool.lowest() for split, pool in self._pools.items()}


def draw(
    pools: dict[Split, list[Example]], sample: SampleSizes, stratified: bool
) -> dict[Split, list[Example]]:
    """A split with no rows of its own is drawn from train's.

    Test is drawn first, so that it stays the same when the other sizes change.
    """
    rest = pools["train"]
    shared = [split for split in _PRECEDENCE if split == "train" or not pools[split]]
    sizes = dict(sample) | _shares(sample, shared, len(rest))
    scored = any(example.answer for pool in pools.values() for example in pool)
    drawn = {}
    for split in _PRECEDENCE:
        examples = rest if split in shared else pools[split]
        if scored and split != "train":
            examples = [example for example in examples if example.answer]
        order = _interleaved(examples, split == "train") if stratified else examples
        drawn[split] = order[: sizes[split]]
        taken = {example.position for example in drawn[split]}
        rest = [example for example in rest if example.position not in taken]
    return drawn


def _shares(sample: SampleSizes, splits: list[Split], rows: int) -> dict[Split, int]:
    """Too few rows are shared in proportion. Sizes that are written are met first, if they fit."""
    sizes: dict[Split, int] = {split: getattr(sample, split) for split in splits}
    fixed = {split: sizes[split] for split in splits if split in sample.model_fields_set}
    if sum(fixed.values()) + len(sizes) - len(fixed) > rows:
        fixed = {}
    left = rows - sum(fixed.values())
    wanted = sum(size for split, size in sizes.items() if split not in fixed)
    if wanted <= left:
        return sizes
    shares = {split: fixed.get(split, size * left // wanted) for split, size in sizes.items()}
    return shares | {"train": sizes["train"]}  # It takes what is left.


def _interleaved(examples: list[Example], every_class_first: bool) -> list[Example]:
    """An order in which each beginning has the classes in their shares of the whole."""
    totals = Counter(example.label for example in examples)
    seen: Counter[str | None] = Counter()

    def turn(example: Example) -> float:
        name = example.label
        seen[name] += 1
        return 0 if every_class_first and seen[name] == 1 else (seen[name] - 0.5) / totals[name]

    return sorted(examples, key=turn)


def in_file_order(examples: Iterable[Example]) -> list[Example]:
    return sorted(examples, key=lambda example: example.position)
