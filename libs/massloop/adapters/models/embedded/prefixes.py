"""Which token's keys and values lie in which slot: a tree of prefixes, pruned from the leaves."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

_Key = tuple[Hashable, int]
"""The slot of the token before, or the weights for a first token; and the token."""


class Prefixes:
    """Each step claims its sequences anew, and what it does not claim may be dropped.

    So when slots run short the last sequences lose theirs, and are computed again later.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._idle: OrderedDict[_Key, int] = OrderedDict()
        self._claimed: dict[_Key, int] = {}

    def claim(self, weights: str, tokens: Sequence[int], most_new: int) -> tuple[list[int], int]:
        """Slots for as many of `tokens` as possible, and how many of the first were known."""
        slots: list[int] = []
        known = 0
        before: Hashable = weights
        for token in tokens:
            key = (before, token)
            slot = self._claimed.get(key)
            if slot is None:
                slot = self._idle.pop(key, None)
            if slot is not None:
                known += 1
            elif len(slots) - known >= most_new or (slot := self._vacant()) is None:
                break
            self._claimed[key] = before = slot
            slots.append(slot)
        return slots, known

    def release(self) -> None:
        # In reverse, so that a token is always dropped before the one that it follows.
        self._idle.update(reversed(self._claimed.items()))
        self._claimed.clear()

    def _vacant(self) -> int | None:
        used = len(self._idle) + len(self._claimed)
        if used < self.capacity:
            return used
        return self._idle.popitem(last=False)[1] if self._idle else None
