"""Which of an agent's exemplars an input is shown.

Likeness is the cosine of TF-IDF vectors, over words and runs of four characters, which needs no
second model. With `episode.embedder`, the cosine of its vectors is added. To an exemplar's own
likeness is added that of all exemplars with its reply, taken together, so that one odd row of a
class counts for less.
"""

import math
import re
from collections import Counter, defaultdict
from functools import lru_cache
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from massloop.adapters.models.embedder import Vectors, embedder_named
from massloop.domain.workflow import Agent, Exemplar

_WORD = re.compile(r"[^\W_]+")
_GRAM = 4
Numbers = NDArray[np.floating]
_READ_CHARS = 2_000
_MEANING = 3
"""The weight of an embedder's likeness, beside that of the words."""


def shown_exemplars(
    agent: Agent, task_id: str, given: str, embedder: str | None = None
) -> list[Exemplar]:
    """With `nearest`, the most alike comes last, where a model heeds it most."""
    exemplars = agent.exemplars
    if not (agent.nearest and exemplars):
        return [each for each in exemplars if each.not_for != task_id]
    # A task's own exemplar is not shown, and does not speak for its class either.
    own = [place for place, each in enumerate(exemplars) if each.not_for == task_id]
    index = _held_with_index(exemplars)[1]
    likeness = index.by_words(given, own)
    if embedder:
        likeness = likeness + _MEANING * index.by_meaning(given, own, embedder)
    order = np.argsort(-likeness.round(6), kind="stable")[: agent.nearest + len(own)].tolist()
    return [exemplars[place] for place in order if place not in own][: agent.nearest][::-1]


def _terms(text: str) -> Counter[str]:
    terms = Counter[str]()
    for word in _WORD.findall(text[:_READ_CHARS].casefold()):
        padded = f" {word} "
        terms[word] += 1
        terms.update(f"#{padded[at : at + _GRAM]}" for at in range(len(padded) - _GRAM + 1))
    return terms


class _Index:
    def __init__(self, pairs: tuple[tuple[str, str], ...]) -> None:
        # A reply's words often name what its prompts have in common, as a class's name does.
        counted = [_terms(prompt) + _terms(reply) for prompt, reply in pairs]
        holders = Counter(term for terms in counted for term in terms)
        self._size, self._pairs = len(pairs), pairs
        self._embedded: dict[str, tuple[Vectors, Numbers]] = {}
        self._lock = Lock()
        self._rarity = {term: math.log(1 + len(pairs) / count) for term, count in holders.items()}
        postings = defaultdict[str, list[tuple[int, float]]](list)
        for place, terms in enumerate(counted):
            weights = self._weights(terms)
            length = math.hypot(*weights.values())
            for term, weight in weights.items():
                postings[term].append((place, weight / length))
        self._postings = {
            term: (np.array([place for place, _ in held]), np.array([value for _, value in held]))
            for term, held in postings.items()
        }
        numbers: dict[str, int] = {}
        keys = (reply or prompt for prompt, reply in pairs)
        self._classes = np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)
        self._agreement = np.zeros(self._size)
        """The product of each exemplar's vector with the sum of its class's."""
        for places, values in self._postings.values():
            classes = self._classes[places]
            self._agreement[places] += values * np.bincount(classes, values)[classes]

    def _weights(self, terms: Counter[str]) -> dict[str, float]:
        known = ((term, count) for term, count in terms.items() if term in self._rarity)
        return {term: (1 + math.log(count)) * self._rarity[term] for term, count in known}

    def by_words(self, text: str, hidden: list[int]) -> Numbers:
        if not (weights := self._weights(_terms(text))):
            return np.zeros(self._size)
        places, values = zip(*map(self._postings.__getitem__, weights), strict=True)
        products = np.concatenate(values) * np.repeat([*weights.values()], [*map(len, places)])
        sums = np.bincount(np.concatenate(places), products, self._size)
        return self._with_class(sums / math.hypot(*weights.values()), self._agreement, hidden)

    def by_meaning(self, text: str, hidden: list[int], name: str) -> Numbers:
        with self._lock:
            embedder = embedder_named(name)
            if name not in self._embedded:
                vectors = embedder.embed([prompt for prompt, _ in self._pairs])
                sums = np.zeros_like(vectors)
                np.add.at(sums, self._classes, vectors)
                self._embedded[name] = vectors, (vectors * sums[self._classes]).sum(1)
        vectors, agreement = self._embedded[name]
        return self._with_class(vectors @ embedder.embed([text])[0], agreement, hidden)

    def _with_class(self, cosines: Numbers, agreement: Numbers, hidden: list[int]) -> Numbers:
        """Plus the cosine with the sum of each one's class, less those that are hidden."""
        cosines[hidden] = 0
        squares = np.bincount(self._classes, agreement).astype(float)
        np.add.at(squares, self._classes[hidden], 1 - 2 * agreement[hidden])
        together = np.bincount(self._classes, cosines) / np.sqrt(np.maximum(squares, 1e-6))
        return np.asarray(cosines + together[self._classes])


_index = lru_cache(8)(_Index)


@cached(LRUCache(32), key=id, lock=Lock())
def _held_with_index(exemplars: tuple[Exemplar, ...]) -> tuple[tuple[Exemplar, ...], _Index]:
    """By identity, since hashing thousands takes longer than the search. Held, it keeps its id."""
    return exemplars, _index(tuple((each.prompt, each.reply or "") for each in exemplars))
