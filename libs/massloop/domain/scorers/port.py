"""What a scorer is."""

from typing import Protocol


class Scorer(Protocol):
    def __call__(self, reply: str, answer: str, /) -> bool:
        """Whether `reply` gives `answer`.

        A model wrote the reply, so any text may come, and none may raise. A reply that hedges
        between answers is wrong. The result depends on the two texts alone.
        """
