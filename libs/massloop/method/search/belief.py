"""A joint normal belief about qualities, updated one verdict at a time by matching moments."""

import math

from pydantic import BaseModel

from massloop.method.arithmetic import logistic


class Belief(BaseModel):
    names: list[str] = []
    means: list[float] = []
    covariance: list[list[float]] = []

    def mean(self, name: str) -> float:
        """Rounded, since it decides."""
        return round(self.means[self.names.index(name)], 6) + 0.0

    def add(self, name: str, source: str = "", shift: float = 0) -> None:
        """A quality that is `source`'s, or else zero, plus `shift` and noise of variance one."""
        row, mean, variance = [0.0] * len(self.names), 0.0, 0.0
        if source:
            place = self.names.index(source)
            row, mean = list(self.covariance[place]), self.means[place]
            variance = row[place]
        for other, shared in zip(self.covariance, row, strict=True):
            other.append(shared)
        self.names.append(name)
        self.means.append(mean + shift)
        self.covariance.append([*row, variance + 1])

    def observe(self, a: str, b: str, share: float, sharpness: float) -> None:
        """`a` won `share` of a game whose odds in logits are `sharpness` times its lead."""
        i, j = self.names.index(a), self.names.index(b)
        pull = [x - y for x, y in zip(self.covariance[i], self.covariance[j], strict=True)]
        # A logistic averaged over a normal lead is close to a flatter logistic of its mean.
        spread = math.pi / 8 * sharpness * sharpness * (pull[i] - pull[j])
        slope = sharpness / math.sqrt(1 + spread)
        expected = logistic(slope * (self.means[i] - self.means[j]))
        step, shrink = slope * (share - expected), slope * slope * expected * (1 - expected)
        self.means = [mean + x * step for mean, x in zip(self.means, pull, strict=True)]
        self.covariance = [
            [value - scale * y for value, y in zip(row, pull, strict=True)]
            for row, scale in zip(self.covariance, [x * shrink for x in pull], strict=True)
        ]

    def keep(self, wanted: set[str]) -> None:
        """Forget the others. What they showed about the rest stays."""
        places = [place for place, name in enumerate(self.names) if name in wanted]
        self.names = [self.names[place] for place in places]
        self.means = [self.means[place] for place in places]
        self.covariance = [[self.covariance[i][j] for j in places] for i in places]
