"""Who is using a store that several machines share, where no lock reaches them all."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.errors import FatalError, MassloopError, OutageError

RENEW_SECONDS = 60
LAPSE_SECONDS = 300


@contextmanager
def leased(leases: KeyValueStore, purpose: Literal["use", "clean"]) -> Iterator[None]:
    """Any number may use the store, or one may clean it.

    Each writes its lease before it looks for others', so of two that race at least one gives way.
    """
    name, ended = f"{purpose}-{secrets.token_hex(8)}", threading.Event()

    def keep() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(MassloopError):
                leases.put(name, b"")
        with suppress(MassloopError):
            leases.delete(name)

    leases.put(name, b"")
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        _give_way(leases, name)
        yield
    finally:
        ended.set()
        keeper.join(3)  # A store that is down must not hold up an exit: the lease lapses.


def _give_way(leases: KeyValueStore, own: str) -> None:
    held = leases.list()
    now = max((lease.written for lease in held), default=0)
    for lease in held:
        if lease.name == own:
            continue
        if lease.written < now - LAPSE_SECONDS:
            leases.delete(lease.name)
        elif lease.name.startswith("clean-"):
            raise OutageError(
                f"massloop clean holds {leases.place(lease.name)}; wait for it to end"
            )
        elif own.startswith("clean-"):
            raise FatalError(
                f"another massloop process holds {leases.place(lease.name)}; stop every service, "
                f"and clean then. A killed one's lease lapses in {LAPSE_SECONDS // 60} minutes"
            )
