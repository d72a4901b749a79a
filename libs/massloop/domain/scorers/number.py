"""`match: number`."""

from fractions import Fraction

import regex

from massloop.domain.scorers.forms import marked_result, normalized, stated_result

_MAX_CHARS = 400
# A run such as 10:30, 1.2.3 or 2½ is taken whole, so that no part of it passes for a number.
_RUN = regex.compile(
    r"(?:(?<![\w)\]%])-\p{Sc}?)?(?<![A-Za-z\d_.]|[A-Za-z]-)"
    r"\.?\d++(?:[.,:/^]\d++|-\d++(?=-\d)-\d++)*+(?:[eE][-+]?\d++)?\p{No}*+"
)
_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)"
_NUMBER = regex.compile(rf"-?(?:{_DECIMAL}(?:[eE][-+]?\d{{1,3}})?|\d+/0*[1-9]\d*)")
_DRESSING = regex.compile(r"[\p{Sc}%*\s]|\.$")
_TEX_FRACTION = regex.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_TEX_SPACING = regex.compile(r"\\[,!]|\\(?=[$%])")
_SPACED_THOUSANDS = regex.compile(r"(?<![\d.,])\d{1,3}(?:[\xa0\u2009\u202f]\d{3})++(?!\d)")
_BOLD = regex.compile(r"\*\*([^*]*\d[^*]*)\*\*")
_HEDGE_BEFORE = regex.compile(r"(?i)(?:\bnot|\d[\s%*,]*\bor|between \S+ and|\d-)[\s\p{Sc}*]*$")
_HEDGE_AFTER = regex.compile(r"(?i)(?:[\s%*,]*or\b|-)[\s\p{Sc}*]*\d")


def number(reply: str, answer: str) -> bool:
    """The number that the reply states as its result, else its last one, equals the answer's."""
    wanted = result_number(answer)
    return wanted is not None and result_number(reply) == wanted


def is_number(answer: str) -> bool:
    """Whether `answer` is one number, or a worked solution of one. 007 is a code, not a number."""
    text = _plain(marked_result(answer) or answer)
    runs = _RUN.findall(text)
    return (
        len(runs) == 1
        and not _DRESSING.sub("", text.replace(runs[0], "", 1)).strip("+")
        and not regex.match(r"0\d", runs[0])
        and _value(runs[0]) is not None
    )


def result_number(text: str) -> Fraction | None:
    text = _plain(text)
    stated = stated_result(text) or ""
    if _RUN.search(stated):
        # What follows "the answer is" may be a sum, and then its result follows the last =.
        text, index = stated.rpartition("=")[2], 0
    else:
        bold = _BOLD.findall(text.rpartition("\n")[2][-2_000:])
        text, index = (bold[0] if len(bold) == 1 and "Step" not in bold[0] else text), -1
    if not (runs := list(_RUN.finditer(text))):
        return None
    start, end = runs[index].span()
    if _HEDGE_BEFORE.search(text[:start][-40:]) or _HEDGE_AFTER.match(text[end:][:40]):
        return None
    return _value(text[start:end])


def _plain(text: str) -> str:
    text = _SPACED_THOUSANDS.sub(lambda run: "".join(run[0].split()), text)
    text = _TEX_SPACING.sub("", normalized(text)).replace("{,}", ",")
    return str(_TEX_FRACTION.sub(r"\1/\2", text))


def _value(run: str) -> Fraction | None:
    run = _DRESSING.sub("", run)
    if len(run) > _MAX_CHARS or not run.isascii() or not _NUMBER.fullmatch(run):
        return None
    return Fraction(run.replace(",", ""))
