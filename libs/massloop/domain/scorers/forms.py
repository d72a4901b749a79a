"""The forms in which people write one answer."""

import unicodedata

import regex

# Not NFKC throughout, which would turn 10² into 102 and 2½ into 21/2.
_COMPATIBLE = regex.compile(r"\P{No}+")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\xad"))
_TYPESET = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2013\u2044", "''\"\"--/")
_WRAPPERS = ("**", "*", "`", '"', "'", "$")
_JOINER = regex.compile(r"(?<=[^\W_])[_-]+(?=[^\W_])")
_BOXED = regex.compile(r"\\boxed\{((?:[^{}]|\{[^{}]{0,200}\}){1,200})\}")
_HASHES = regex.compile(r"(?:^|\s)####(?!#)(.+)")
_STATED = regex.compile(r"(?i)\banswer(?:\*\*)?(?: is\b:?|:)[\s*]{0,20}(\S.*)")


def normalized(text: str) -> str:
    """One spelling for characters that read alike, with no white space round them."""
    if not text.isascii():
        text = _COMPATIBLE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = text.translate(_INVISIBLE).translate(_TYPESET)
    return text.strip()


def folded(text: str) -> str:
    """`text` without its letter case and its spacing."""
    return " ".join(normalized(text).casefold().split())


def unwrapped(text: str) -> str:
    """`text` folded, and without the quotes, emphasis and full stop round it."""
    whole = text = folded(text)
    for mark in _WRAPPERS:
        text = text.removesuffix(".")
        if len(text) > 2 * len(mark) and text.startswith(mark) and text.endswith(mark):
            text = text[len(mark) : -len(mark)].strip()
    return text or whole


def label(text: str) -> str:
    """The name of a class, in which `card_arrival` and `Card arrival.` are one."""
    return _JOINER.sub(" ", unwrapped(text))


def marked_result(text: str) -> str | None:
    r"""The result of a worked solution: after `####` on its last line, or in its last `\boxed`."""
    text = normalized(text)
    found = _HASHES.findall(text.rpartition("\n")[2]) or _BOXED.findall(text)
    return str(found[-1]).strip() if found else None


def stated_result(reply: str) -> str | None:
    """The marked result, else the rest of the line after the last "answer is" or "Answer:"."""
    stated = _STATED.findall(normalized(reply))
    return marked_result(reply) or (str(stated[-1]) if stated else None)
