"""`match: exact`."""

import unicodedata


def exact(reply: str, answer: str) -> bool:
    """The same characters in the same case, but for the white space round them."""
    return _canonical(reply) == _canonical(answer)


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff").replace("\r\n", "\n")).strip()
