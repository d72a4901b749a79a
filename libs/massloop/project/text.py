"""Reading a user's text file, and the wording that its errors share."""

import difflib
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from massloop.domain.documents import clip
from massloop.errors import InputError

MAX_FILE_BYTES = 1_000_000


def read_text(path: Path) -> str:
    """The file's text, with every kind of line end as a line feed."""
    with reading(path):
        info = path.stat()
        if not stat.S_ISREG(info.st_mode):
            raise InputError(f"{path} is not a regular file; put a text file there")
        if info.st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes; make it smaller"
            )
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}:{line}: the file is not UTF-8 (byte 0x{error.object[error.start]:02x}); "
                "save it again as UTF-8"
            ) from None
    if "\0" in text:
        raise InputError(f"{path} has NUL bytes, as UTF-16 does; save it again as UTF-8 text")
    return text


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the system's errors about `path`, or anything under it, into InputError."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist; check the path") from None
    except OSError as error:
        raise InputError(
            f"{error.filename or path} cannot be read: {error.strerror}. "
            "Check the path and its permissions."
        ) from None


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def no_break_space(text: str, line: int) -> str:
    """The fix for a syntax error that such a space, on `line` or the one before, may explain."""
    for number, content in enumerate(text.split("\n")[:line], 1):
        if number >= line - 1 and "\xa0" in content:
            return f"Line {number} has a no-break space, as pasted text may; type a plain one."
    return ""


def quoted(text: str) -> str:
    """A user's word for a message: short, and with invisible characters spelt out."""
    return repr(clip(text, 60))
