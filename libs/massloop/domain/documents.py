"""Typed JSON documents, and the digests that name them."""

import hashlib
import json
import re
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    JsonValue,
    StringConstraints,
    Tag,
    ValidationError,
)

from massloop.errors import InputError, UpgradeError

JsonObject = dict[str, JsonValue]

DIGEST_PATTERN = r"^sha256:[0-9a-f]{64}$"
Digest = Annotated[str, StringConstraints(pattern=DIGEST_PATTERN)]

AS_TEXT, AS_KEYS = Tag("[text]"), Tag("[keys]")
BY_SHAPE = Discriminator(lambda v: (AS_KEYS if isinstance(v, dict | BaseModel) else AS_TEXT).tag)
"""For a field that is either text or a document, so that only the form given is checked."""


class Document(BaseModel):
    """An immutable record that refuses unknown keys.

    One that is stored as an artifact has a `format` field, which is its version. A field
    that is added after a release must be left out at its default, or old documents would get new
    digests: see docs/contributing.md.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        serialize_by_alias=True,
        validate_by_name=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def from_stored(cls, data: bytes | str, name: str) -> Self:
        """Raises UpgradeError for what a later release wrote, and ValueError for what none did."""
        fields = json.loads(data)  # Unlike pydantic's parser, it takes half a surrogate pair.
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            written = fields.get("format") if isinstance(fields, dict) else None
            known = cls.model_fields.get("format")
            added = {problem["type"] for problem in error.errors()} == {"extra_forbidden"}
            if known and isinstance(written, int) and (written > known.default or added):
                raise UpgradeError(f"{name} has a later format; upgrade massloop") from None
            raise

    def to_json(self) -> str:
        """The stored form. Keys keep their order, which in a schema is the order of writing."""
        return json.dumps(self.model_dump(mode="json"), separators=(",", ":"), allow_nan=False)

    def digest(self) -> str:
        return digest_of(self.to_json().encode())


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def checked_digest(text: str) -> str:
    if not re.fullmatch(DIGEST_PATTERN, text):
        raise InputError(f"{text!r} is not a digest; one is sha256: and 64 hex digits")
    return text


def derive_seed(seed: int, *labels: object) -> int:
    """A 31-bit seed for one purpose, which every model server accepts."""
    text = "\0".join(map(str, (seed, *labels)))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1


def encodable(text: str) -> str:
    """`text` without lone surrogates, which no event, file or tokenizer takes."""
    return text.encode(errors="replace").decode()


def clip(text: str, limit: int) -> str:
    """`text` in at most `limit` characters. Both ends stay, since errors come last."""
    if len(text) <= limit:
        return text
    gap = " [...] "
    if limit <= 2 * len(gap):
        return text[:limit]
    tail = (limit - len(gap)) // 2
    return text[: limit - len(gap) - tail] + gap + text[-tail:]
