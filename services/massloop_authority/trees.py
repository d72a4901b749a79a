"""The authority's own replay, which also knows each mandate's Merkle tree at earlier sizes."""

import asyncio
from collections import defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass, field

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.log.follower import Follower
from massloop.adapters.log.port import EventLog, Record
from massloop.adapters.log.principals import Principals
from massloop.adapters.log.replay import Heads, ledger_over, read
from massloop.adapters.log.snapshots import Snapshots
from massloop.audit.saved_checkpoints import SavedCheckpoint, all_saved
from massloop.errors import DamagedLogError
from massloop.governance.merkle import Frontier, leaf_hash

RECENT_EVENTS = 2_000
"""A tree further back than this takes a second replay."""


@dataclass
class _Recent:
    base: Frontier = field(default_factory=Frontier)
    leaves: deque[bytes] = field(default_factory=deque)


class Trees(Follower):
    def __init__(
        self,
        log: EventLog,
        checkpoints: KeyValueStore,
        snapshots: Snapshots | None,
        principals: Principals | None,
    ) -> None:
        super().__init__(log, snapshots, self._read_checkpoints, principals)
        self._saved = checkpoints
        self._recent: defaultdict[str, _Recent] = defaultdict(_Recent)
        self._at_start: dict[str, SavedCheckpoint] = {}

    def began(self) -> None:
        for mandate, state in self.ledger.states.items():
            self._recent[mandate] = _Recent(deepcopy(state.tree))

    def landed(self, record: Record, reason: str) -> None:
        super().landed(record, reason)
        if not reason:
            recent = self._recent[record.mandate]
            recent.leaves.append(leaf_hash(record.data))
            if len(recent.leaves) > RECENT_EVENTS:
                recent.base.append(recent.leaves.popleft())

    async def require(self, kept: SavedCheckpoint) -> None:
        """Raises unless the log, as far as it has been read, extends a checkpoint."""
        if kept.events and kept != self._at_start.get(kept.mandate):
            size = min(kept.events, self.ledger.state(kept.mandate).sequence)
            kept.require(await self.at(kept.mandate, size))

    async def at(self, mandate: str, size: int) -> Frontier:
        state, recent = self.ledger.state(mandate), self._recent.get(mandate, _Recent())
        if size == state.sequence:
            return deepcopy(state.tree)
        tree = deepcopy(recent.base)
        if size < tree.size:
            return await asyncio.to_thread(self._replayed, mandate, size, tree)
        for leaf in list(recent.leaves)[: size - tree.size]:
            tree.append(leaf)
        return tree

    def _replayed(self, mandate: str, size: int, known: Frontier) -> Frontier:
        """It reads on to a tree that it knows, so as to sign nothing but what it first read."""
        ledger, tree = ledger_over(self.log), Frontier()
        for record in read(self.log, mandate):
            ledger.land(mandate, record.data)
            now = ledger.state(mandate).tree
            if now.size == size:
                tree = deepcopy(now)
            if now == known:
                return tree
        raise DamagedLogError(f"the log of mandate {mandate[:12]} was shortened or rewritten")

    def _read_checkpoints(self) -> Heads:
        self._at_start = all_saved(self._saved)
        return {mandate: saved.head for mandate, saved in self._at_start.items()}
