"""The judge's preference, read from the probabilities of the tokens that name the winner."""

import math
import re
from collections.abc import Sequence

from massloop.adapters.models.port import Token

# Inside a JSON string the quotes would be escaped, so the reasons cannot match.
_KEY = re.compile(r'"winner"\s*:\s*"')
_VALUE = re.compile(r'"winner"\s*:\s*"(?:([AB])|t|ti|tie)(?:".*)?', re.DOTALL)
WORTH = {"A": 1.0, "B": 0.0, "tie": 0.5}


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
