"""The Merkle tree of RFC 9162 over a mandate's accepted records."""

import hashlib
from dataclasses import dataclass, field


def leaf_hash(record: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + record).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


@dataclass
class Frontier:
    """Enough of a growing tree to give its root: those of its full subtrees, largest first."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    def append(self, leaf: bytes) -> None:
        self.size += 1
        filled = self.size
        while filled % 2 == 0:
            leaf = node_hash(self.peaks.pop(), leaf)
            filled //= 2
        self.peaks.append(leaf)

    def root(self) -> bytes:
        if not self.peaks:
            return hashlib.sha256().digest()
        root = self.peaks[-1]
        for peak in reversed(self.peaks[:-1]):
            root = node_hash(peak, root)
        return root
