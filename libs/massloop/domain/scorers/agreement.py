"""When two replies give the same answer, with no right one to go by."""

from collections.abc import Sequence

from massloop.domain.documents import derive_seed
from massloop.domain.scorers.forms import stated_result, unwrapped
from massloop.domain.scorers.number import result_number


def result_of(reply: str) -> object:
    """Worked solutions agree if they end in the same result, however they came to it."""
    stated = stated_result(reply)
    number = result_number(reply) if stated is None or result_number(stated) is not None else None
    return unwrapped(stated or reply) if number is None else number


def answer_key(reply: str, choices: Sequence[str]) -> int:
    """As `EpisodeFinished.answer`."""
    if choices:
        return choices.index(reply) + 1 if reply in choices else 0
    return derive_seed(0, str(result_of(reply))) + 1
