"""The lines of a text file of any size, which may be gzipped."""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from massloop.errors import InputError

MAX_LINE_CHARS = 10_000_000
_UNDECODED = re.compile("[\udc80-\udcff]")


def read_lines(path: Path, max_chars: int = MAX_LINE_CHARS) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(max_chars + 1), ""), 1):
                if not line.isascii() and (byte := _UNDECODED.search(line)):
                    raise InputError(
                        f"{path}:{number}: the file is not UTF-8 "
                        f"(byte 0x{ord(byte[0]) & 0xFF:02x}); save it again as UTF-8"
                    )
                if "\0" in line:
                    raise InputError(
                        f"{path}:{number}: it has NUL bytes, as UTF-16 does; save it again as UTF-8"
                    )
                if len(line) > max_chars:
                    raise InputError(
                        f"{path}:{number}: the line is over the limit of {max_chars:,} characters; "
                        "give each row a line of its own, as JSON Lines does"
                    )
                yield line
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}); copy it again") from None
