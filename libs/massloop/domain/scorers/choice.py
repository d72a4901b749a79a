"""`match: choice`."""

from dataclasses import dataclass

import regex

from massloop.domain.scorers.forms import label, normalized, stated_result
from massloop.domain.scorers.number import is_number, number

_START = r"(?<!\w|\d\.)(?:(?:not|non|isn't) (?:an? )?)?"
_END = r"(?![\w+#]|\.\d)"
# Letters count only as capitals, and A and I only where they are not words.
_LETTER = regex.compile(rf"{_START}(?<!')(?![AI] (?!or |and |is )\p{{Ll}})\p{{Lu}}(?!'){_END}")


@dataclass(frozen=True)
class Choice:
    """The reply is the answer, or of all the choices it names the answer alone."""

    choices: tuple[str, ...]

    def __call__(self, reply: str, answer: str) -> bool:
        labels = {label(choice) for choice in (*self.choices, answer)}
        for text in filter(None, (reply, stated_result(reply))):
            if label(text) in labels:
                return label(text) == label(answer)
        if not self.choices:
            return False
        if all(map(is_number, self.choices)):
            return number(reply, answer)
        named = _named(stated_result(reply) or "", labels) or _named(reply, labels)
        return named == {label(answer)}


def _named(text: str, labels: set[str]) -> set[str]:
    """The labels that stand as words in `text`. One that is denied comes with its "not"."""
    words = [name for name in labels if not (len(name) == 1 and name.isalpha())]
    found = regex.findall(rf"{_START}\L<words>{_END}", label(text), words=words)
    letters = map(str.casefold, _LETTER.findall(normalized(text)))
    return {*filter(None, found), *(name for name in letters if name[-1] in labels)}
