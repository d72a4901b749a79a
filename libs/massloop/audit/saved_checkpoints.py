"""Each mandate's latest checkpoint, kept outside the log, so that a shortened log shows."""

import re
from dataclasses import dataclass, field

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.audit.checkpoints import open_checkpoint
from massloop.errors import DamagedLogError, FatalError, InputError
from massloop.governance.merkle import Frontier
from massloop.state.ledger import TreeHead


@dataclass(frozen=True)
class SavedCheckpoint:
    store: KeyValueStore = field(compare=False)
    mandate: str
    record: bytes = b""
    """Empty when none has been kept yet."""
    events: int = 0
    root: bytes = Frontier().root()

    @property
    def head(self) -> TreeHead:
        return TreeHead(
            self.events, self.root.hex(), f"the checkpoint {self.store.place(self.mandate)}"
        )

    def objection(self, tree: Frontier) -> str:
        """`tree` is that of the log's first `events` events, or of all if there are fewer."""
        if tree.size < self.events:
            found = f"it has {tree.size} events, and once had {self.events}"
        elif tree.root() != self.root:
            found = f"its first {self.events} events are not the ones that it once had"
        else:
            return ""
        return (
            f"the log of mandate {self.mandate[:12]} was shortened or rewritten: {found}, as the "
            f"checkpoint {self.store.place(self.mandate)} shows"
        )

    def require(self, tree: Frontier) -> None:
        if objection := self.objection(tree):
            raise DamagedLogError(objection)

    def replace(self, record: bytes) -> bool:
        """Put `record` in its place, unless another process has put one there since it was read."""
        return self.store.replace(self.mandate, self.record or None, record)


def saved_in(store: KeyValueStore, mandate: str, record: bytes) -> SavedCheckpoint:
    try:
        signed = open_checkpoint(record)[0].checkpoint_signed
    except InputError as error:
        raise FatalError(f"{store.place(mandate)}: {error}. Restore it from a backup") from None
    return SavedCheckpoint(store, mandate, record, signed.events, bytes.fromhex(signed.root))


def read_saved(store: KeyValueStore, mandate: str) -> SavedCheckpoint:
    """Read it before the log, or a run that is moving will seem to have been cut short."""
    record = store.get(mandate)
    return SavedCheckpoint(store, mandate) if record is None else saved_in(store, mandate, record)


def all_saved(store: KeyValueStore) -> dict[str, SavedCheckpoint]:
    names = (item.name for item in store.list() if re.fullmatch("[0-9a-f]{64}", item.name))
    return {mandate: read_saved(store, mandate) for mandate in names}


def saved_heads(store: KeyValueStore) -> dict[str, TreeHead]:
    return {mandate: saved.head for mandate, saved in all_saved(store).items()}
