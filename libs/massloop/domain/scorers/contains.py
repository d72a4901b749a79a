"""`match: contains`."""

import regex

from massloop.domain.scorers.forms import folded, marked_result, unwrapped

# Scripts that are written without spaces have no edge of a word to look for.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"


def contains(reply: str, answer: str) -> bool:
    """The answer stands in the reply as whole words: 18 is not in 180, nor in 18.5."""
    wanted = regex.escape(unwrapped(marked_result(answer) or answer))
    edges = rf"(?V1)(?<!{_LETTER}|\d[.,](?=\d)|-(?=\d)){wanted}(?!{_LETTER}|(?<=\d)[.,]\d)"
    return regex.search(edges, folded(reply)) is not None
