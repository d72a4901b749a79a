"""`match: choice`."""

from dataclasses import dataclass

import regex

from massloop.domain.scorers.forms import label, normalized, stated_result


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
        named = _named(stated_result(reply) or "", labels) or _named(reply, labels)
        return named == {label(answer)}


def _named(text: str, labels: set[str]) -> set[str]:
    """The labels that stand as words in `text`. One that is denied comes with its "not"."""
    words = [name for name in labels if not (len(name) == 1 and name.isalpha())]
    # As a word, "a" is seldom the choice A.
    letters = regex.findall(r"(?<![\w'])(\p{Lu})(?![\w'+#])(?! \p{Ll})", normalized(text))
    found = regex.findall(
        r"(?<!\w|\d\.)(?:(?:not|non|isn't) (?:an? )?)?\L<words>(?![\w+#]|\.\d)",
        label(text),
        words=words,
    )
    return {*filter(None, found), *labels.intersection(map(str.casefold, letters))}
