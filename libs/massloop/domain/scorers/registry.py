"""The scorer that `match` names."""

from typing import Annotated, Literal

from massloop.domain.documents import AS_KEYS, AS_TEXT, BY_SHAPE
from massloop.domain.scorers.auto import auto
from massloop.domain.scorers.choice import Choice
from massloop.domain.scorers.contains import contains
from massloop.domain.scorers.exact import exact
from massloop.domain.scorers.number import number
from massloop.domain.scorers.pattern import Pattern
from massloop.domain.scorers.port import Scorer

MatchName = Literal["auto", "exact", "number", "choice", "contains"]
Match = Annotated[Annotated[MatchName, AS_TEXT] | Annotated[Pattern, AS_KEYS], BY_SHAPE]


def scorer_for(match: Match, choices: tuple[str, ...] = ()) -> Scorer:
    if isinstance(match, Pattern):
        return match
    scorers: dict[MatchName, Scorer] = {
        "auto": Choice(choices) if choices else auto,
        "exact": exact,
        "number": number,
        "choice": Choice(choices),
        "contains": contains,
    }
    return scorers[match]
