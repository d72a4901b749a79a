"""The judge's preference, read from the probabilities of the tokens that name the winner."""

import math
import re
from collections.abc import Sequence

from massloop.adapters.models.port import Token

# Inside a JSON string the quotes would be escaped, so the reasons cannot match.
_KEY = re.compile(r'"winner"\s*:\s*"')
_VALUE = re.compile(r'"winner"\s*:\s*"(?:([AB])|t|ti|tie)(?:".*)?', re.DOTALL)
WORTH = {"A": 1.0, "B": 0.0, "tie": 0.5}
SURE = 0.99
"""No single answer of a model counts as surer than this."""
_FINEST = 1e-6
"""To which a preference is rounded."""
_LEAST_WIN = math.log(2)
"""The odds of a win by the longer side, if the judge knows half the time and else picks that."""


def log_odds(chance: float, surest: float = SURE) -> float:
    chance = min(max(chance, 1 - surest), surest)
    return math.log(chance / (1 - chance))


def length_controlled(preference: float, length_lead: float, *, from_tokens: bool) -> float:
    """With `length_lead`, the log-odds that length alone gives A, divided out.

    A winner that is only stated does not say by how much. A judge that passes its test is still
    more often right than not when it names the longer side, so that win counts for less, and stays.
    """
    if not length_lead:
        return preference
    if from_tokens:
        lead = log_odds(preference, 1 - _FINEST) - length_lead
    elif (stated := log_odds(preference)) * length_lead > 0:
        lead = math.copysign(max(abs(stated) - abs(length_lead), _LEAST_WIN), stated)
    else:
        return preference
    return round((1 + math.tanh(lead / 2)) / 2, 6)


def preference_for_a(tokens: Sequence[Token]) -> float | None:
    """The probability of A, with half that of a tie. None if the tokens do not tell.

    A tokenizer may join the letter to the quote before it for one answer and not for another. So
    each token from the key to the letter is a fork, at which an alternative may name a winner.
    """
    written = "".join(token.text for token in tokens)
    keys = list(_KEY.finditer(written))
    if not keys:
        return None
    key = keys[-1]
    mass = dict.fromkeys(WORTH, 0.0)
    reached = 0.0
    end = 0
    for token in tokens:
        start, end = end, end + len(token.text)
        if end <= key.start() + len('"winner'):
            continue
        for option, logprob in {**token.alternatives, token.text: token.logprob}.items():
            if named := _VALUE.fullmatch(written[:start] + option, key.start()):
                mass[named[1] or "tie"] += math.exp(reached + logprob)
        if end > key.end():
            total = sum(mass.values())
            if not token.alternatives or not 0 < total < math.inf:
                return None
            return sum(WORTH[winner] * share for winner, share in mass.items()) / total
        reached += token.logprob
    return None
