"""Inclusion proofs of RFC 9162. Leaves are leaf hashes, and count from 0."""

from collections.abc import Iterator, Sequence

from massloop.governance.merkle import Frontier, node_hash


def root_of(leaves: Sequence[bytes]) -> bytes:
    tree = Frontier()
    for leaf in leaves:
        tree.append(leaf)
    return tree.root()


def _descent(index: int, size: int) -> Iterator[tuple[int, int]]:
    """The span of each sibling that is passed on the way from the root down to a leaf."""
    start, end = 0, size
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if index < middle:
            yield middle, end
            end = middle
        else:
            yield start, middle
            start = middle


def inclusion_proof(leaves: Sequence[bytes], index: int) -> list[bytes]:
    if not 0 <= index < len(leaves):
        raise ValueError(f"a tree of {len(leaves)} leaves has no leaf {index}")
    return [root_of(leaves[start:end]) for start, end in _descent(index, len(leaves))][::-1]


def verify_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes
) -> bool:
    siblings = list(_descent(index, size))[::-1]
    if not 0 <= index < size or len(proof) != len(siblings):
        return False
    for (start, _), sibling in zip(siblings, proof, strict=True):
        leaf = node_hash(sibling, leaf) if start < index else node_hash(leaf, sibling)
    return leaf == root
