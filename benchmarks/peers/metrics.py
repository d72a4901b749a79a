"""How a reply is scored, from 0 to 1. massloop's project gets a copy of this file."""

import re
import string
from collections import Counter


def exact(reply: str, answer: str) -> float:
    return float(reply == answer)


def token_f1(reply: str, answer: str) -> float:
    """SQuAD's: of words in lower case, without punctuation and articles."""

    def words(text: str) -> Counter[str]:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return Counter(re.sub(r"\b(a|an|the)\b", " ", bare).split())

    said, right = words(reply), words(answer)
    shared = (said & right).total()
    return 2 * shared / (said.total() + right.total()) if shared else 0.0
