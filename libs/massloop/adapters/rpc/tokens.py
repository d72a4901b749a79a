"""Operators' tokens. The controller holds only their hashes."""

import hashlib
import secrets
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints

from massloop.adapters.keys import read_secret
from massloop.domain.documents import Document
from massloop.errors import InputError
from massloop.governance.mandate import Hex256

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}$"


class Grant(Document):
    name: Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
    sha256: Hex256
    read_only: bool


class Grants(Document):
    format: Literal[1] = 1
    tokens: tuple[Grant, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Grants":
        try:
            return cls.from_stored(read_secret(path), str(path))
        except ValueError:
            raise InputError(f"{path} is not as massloop secrets writes it; restore it") from None


def new_token() -> str:
    """The prefix is for scanners of leaked secrets."""
    return f"massloop_{secrets.token_hex(32)}"


def hashed(token: str) -> str:
    """A token has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class TokenFile:
    """Read again whenever it changes, so that a withdrawal needs no restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version: object = None
        self._grants: dict[str, Grant] = {}
        self.find("")

    def find(self, token: str) -> Grant | None:
        try:
            info = self._path.stat()
            version: object = (info.st_ino, info.st_mtime_ns, info.st_size)
        except OSError:
            version = None
        if version is None or version != self._version:
            self._grants = {grant.sha256: grant for grant in Grants.read(self._path).tokens}
            self._version = version
        return self._grants.get(hashed(token))
