"""Where the client reads from: a home's own log and artifacts, or a controller."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.home import Home
from massloop.adapters.keys import read_public_key
from massloop.adapters.log.port import Record
from massloop.adapters.log.replay import Replay, read
from massloop.adapters.log.snapshots import Snapshots
from massloop.audit.saved_checkpoints import saved_heads
from massloop.errors import MassloopError
from massloop.state.ledger import Ledger
from massloop.views.documents import MandateStatus, RunStatus
from massloop.views.status import mandate_status, status_of

_KEY = "keys/controller.pub"

PATIENCE_SECONDS = 180
"""How long a server may be away, as in an upgrade, while a run of its is being watched."""


class Source(Protocol):
    @property
    def artifacts(self) -> ArtifactStore: ...

    def status(self, run: str) -> RunStatus: ...

    def runs(self) -> list[RunStatus]: ...

    def mandates(self) -> list[MandateStatus]: ...

    def records(self, mandate: str, follow: bool = False) -> Iterator[bytes]:
        """A mandate's records as stored, rejected ones included."""


def run_named(source: Source, name: str, goal: str) -> RunStatus:
    """`last` is the latest run with that goal, so that a command can be given a second time."""
    fitting = [run for run in source.runs() if run.goal == goal] if name == "last" else []
    return fitting[-1] if fitting else source.status(name)


class LocalSource:
    """Reads a home with no service running, and writes nothing."""

    def __init__(self, home: Home, *, snapshots: bool = True) -> None:
        self._home, self._use_snapshots = home, snapshots

    @property
    def artifacts(self) -> ArtifactStore:
        return self._home.artifacts()

    def status(self, run: str) -> RunStatus:
        return status_of(*self._ledger().find(run))

    def runs(self) -> list[RunStatus]:
        ledger = self._ledger()
        ledger.require_whole()
        return [status_of(state, run) for state, run in ledger.runs()]

    def records(self, mandate: str, follow: bool = False) -> Iterator[bytes]:
        return (record.data for record in self._read(mandate, follow))

    def mandates(self) -> list[MandateStatus]:
        return [mandate_status(state) for state in self._ledger().granted()]

    def _ledger(self) -> Ledger:
        if not self._home.has_log:
            return Ledger(self.records)
        checkpoints = saved_heads(self._home.key_values("checkpoints", sealed=True))
        with (
            closing(self._home.open_log("read")) as log,
            closing(Replay(log, self._snapshots(), principals=self._home.principals())) as replay,
        ):
            replay.advance(checkpoints)
        return replay.ledger

    def _snapshots(self) -> Snapshots | None:
        """The controller's, if this home has its public key."""
        with suppress(MassloopError):
            if self._use_snapshots and (self._home.keys or (self._home.path / _KEY).exists()):
                key = bytes.fromhex(
                    self._home.service_keys()["controller"]
                    if self._home.keys
                    else read_public_key(self._home.path / _KEY)
                )
                store = self._home.key_values("snapshots", sealed=True)
                return Snapshots(store, "controller", Ed25519PublicKey.from_public_bytes(key))
        return None

    def _read(self, mandate: str | None, follow: bool) -> Iterator[Record]:
        if self._home.has_log:
            with closing(self._home.open_log("read")) as log:
                yield from read(log, mandate, follow)
