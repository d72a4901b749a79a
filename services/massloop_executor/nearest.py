"""Which of an agent's exemplars an input is shown.

Likeness is the cosine of TF-IDF vectors, over words and runs of four characters. That needs no
second model, and gives the same choice wherever a workflow runs. To an exemplar's own is added that
of all exemplars with its reply, taken together, so that one odd row of a class counts for less.
"""

import math
import re
from collections import Counter, defaultdict
from functools import lru_cache
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from massloop.domain.workflow import Agent, Exemplar

_WORD = re.compile(r"[^\W_]+")
_GRAM = 4
_READ_CHARS = 2_000


def shown_exemplars(agent: Agent, task_id: str, given: str) -> list[Exemplar]:
    """With `nearest`, the most alike comes last, where a model heeds it most."""
    exemplars = agent.exemplars
    if not (agent.nearest and exemplars):
        return [each for each in exemplars if each.not_for != task_id]
    shown: list[Exemplar] = []
    for place in _held_with_index(exemplars)[1].ranked(given):
        if exemplars[place].not_for != task_id:
            shown.append(exemplars[place])
        if len(shown) == agent.nearest:
            break
    return shown[::-1]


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
        self._size = len(pairs)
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
        squares = np.zeros(len(numbers))
        for places, values in self._postings.values():
            squares += np.bincount(self._classes[places], values, len(numbers)) ** 2
        self._class_lengths = np.sqrt(np.where(squares, squares, 1))

    def _weights(self, terms: Counter[str]) -> dict[str, float]:
        known = ((term, count) for term, count in terms.items() if term in self._rarity)
        return {term: (1 + math.log(count)) * self._rarity[term] for term, count in known}

    def ranked(self, text: str) -> list[int]:
        """Most alike first. Of equals, the earlier."""
        if not (weights := self._weights(_terms(text))):
            return list(range(self._size))
        places, values = zip(*map(self._postings.__getitem__, weights), strict=True)
        products = np.concatenate(values) * np.repeat([*weights.values()], [*map(len, places)])
        own = np.bincount(np.concatenate(places), products, self._size)
        likeness = own + (np.bincount(self._classes, own) / self._class_lengths)[self._classes]
        order: list[int] = np.argsort(-likeness.round(9), kind="stable").tolist()
        return order


_index = lru_cache(8)(_Index)


@cached(LRUCache(32), key=id, lock=Lock())
def _held_with_index(exemplars: tuple[Exemplar, ...]) -> tuple[tuple[Exemplar, ...], _Index]:
    """By identity, since hashing thousands takes longer than the search. Held, it keeps its id."""
    return exemplars, _index(tuple((each.prompt, each.reply or "") for each in exemplars))
