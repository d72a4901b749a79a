"""The state as it stood at a mark, signed, so that a restart reads only the log's tail.

It is a cache: one that cannot be trusted or used is passed over, and replaced by the next. Only its
tree heads are for other builds too, so their form is fixed: after the format's name and the
signature comes one line of JSON, from each mandate to a count of events and their Merkle root.
"""

import hashlib
import io
import json
import logging
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import accumulate, pairwise

import google.protobuf
import pydantic
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.log.port import Mark
from massloop.errors import MassloopError
from massloop.state.codec import decode, encode
from massloop.state.ledger import TreeHead
from massloop.state.run import State

logger = logging.getLogger(__name__)

_FORMAT = b"massloop.snapshot 1\0"
_SIGNED_FROM = len(_FORMAT) + 64
"""Past the signature."""


@cache
def fingerprint(*more: str) -> bytes:
    """Of all that decides what a state holds and how it is stored, and of `more` code folders."""
    versions = (sys.version_info[:2], pydantic.VERSION, google.protobuf.__version__)
    hasher = hashlib.sha256(repr(versions).encode())
    own = (f"massloop/{name}" for name in ("domain", "governance", "state", "v1", "adapters/log"))
    parts = (folder.partition("/") for folder in (*own, *more))
    places = [files(package) / name for package, _, name in parts]
    while places:
        place = places.pop()
        if place.is_dir():
            places += sorted(place.iterdir(), key=lambda each: each.name)
        elif place.name.endswith(".py"):
            hasher.update(hashlib.sha256(place.read_bytes()).digest())
    return hasher.digest()


@dataclass(frozen=True)
class Snapshot:
    verified: dict[str, TreeHead] = field(default_factory=dict)
    mark: Mark | None = None
    """None if there are no states that this build can use."""
    encoded: dict[str, memoryview] = field(default_factory=dict)
    """Each mandate's state apart, so that the next snapshot can copy those that have not moved."""
    principals: frozenset[str] | None = None
    """It lacks no mandate of these. With None, it lacks none at all."""

    def state(self, mandate: str) -> State:
        return decode(io.BytesIO(self.encoded[mandate]), State)


@dataclass(frozen=True)
class Snapshots:
    """One service's snapshot. Each trusts only its own, as each reads the log for itself."""

    store: KeyValueStore
    service: str
    key: Ed25519PrivateKey | Ed25519PublicKey
    """With the public half, they are only read."""

    def load(self) -> Snapshot:
        try:
            fingerprint()  # Now, while the files are still the code that this process runs.
            stored = self.store.get(self.service)
            if stored is not None and self._is_ours(stored):
                stream = io.BytesIO(stored)
                stream.seek(_SIGNED_FROM)
                claims = json.loads(stream.readline())
                verified = {name: TreeHead(*claim) for name, claim in claims.items()}
                if stream.read(len(fingerprint())) == fingerprint():
                    mark, sizes = decode(stream, Mark), json.loads(stream.readline())
                    keys = json.loads(stream.readline())
                    spans = pairwise(accumulate(sizes, initial=stream.tell()))
                    parts = (memoryview(stored)[start:end] for start, end in spans)
                    encoded = dict(zip(verified, parts, strict=True))
                    return Snapshot(
                        verified, mark, encoded, None if keys is None else frozenset(keys)
                    )
                self.pass_over("another build of massloop wrote it")
                return Snapshot(verified)
        except Exception as error:
            self.pass_over(f"it cannot be read ({error})")
        return Snapshot()

    def save(
        self,
        mark: Mark,
        states: Collection[State],
        earlier: Snapshot,
        principals: Collection[str] | None = None,
    ) -> None:
        """Mandates that are not among `states` stay as they were in the `earlier` one.

        A failure is logged. The log is still whole, and the next restart slower.
        """
        if not isinstance(self.key, Ed25519PrivateKey):
            return
        try:
            heads = earlier.verified | {state.id: TreeHead.of(state) for state in states}
            parts = earlier.encoded | {state.id: memoryview(encode(state)) for state in states}
            claims, sizes = {name: heads[name][:2] for name in parts}, [*map(len, parts.values())]
            signed: list[bytes | memoryview] = [
                _line(claims),
                fingerprint(),
                encode(mark),
                _line(sizes),
                _line(None if principals is None else sorted(principals)),
                *parts.values(),
            ]
            signature = self.key.sign(_summary(signed))
            self.store.put(self.service, b"".join([_FORMAT, signature, *signed]))
        except (MassloopError, TypeError) as error:
            logger.warning("no snapshot was written: %s", error)

    def pass_over(self, reason: str) -> None:
        logger.info("reading the whole log, not %s: %s", self.store.place(self.service), reason)

    def _is_ours(self, stored: bytes) -> bool:
        key = self.key.public_key() if isinstance(self.key, Ed25519PrivateKey) else self.key
        signature = stored[:_SIGNED_FROM].removeprefix(_FORMAT)
        try:
            key.verify(signature, _summary([memoryview(stored)[_SIGNED_FROM:]]))
        except InvalidSignature:
            self.pass_over(f"it is damaged, or not signed by this {self.service}")
            return False
        return True


def _line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def _summary(signed: Iterable[bytes | memoryview]) -> bytes:
    hasher = hashlib.sha256()
    for part in signed:
        hasher.update(part)
    return _FORMAT + hasher.digest()
