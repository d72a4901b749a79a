"""Cuts a token sequence into windows that supervise each of its tokens exactly once."""

from collections.abc import Iterator
from dataclasses import dataclass

Span = tuple[int, int]


@dataclass(frozen=True)
class TokenSequence:
    token_ids: list[int]
    supervised: list[Span]
    """The ranges that carry loss: in order, none empty, and none inside the head."""
    head: int
    """How many tokens hold the system message and the first user message."""


def cut(
    sequence: TokenSequence, window_tokens: int, overlap_tokens: int
) -> Iterator[TokenSequence]:
    """Each window is the head, masked context, and tokens that no earlier window supervised."""
    # A head that filled the window would leave nothing to learn from.
    head = min(sequence.head, window_tokens - window_tokens // 4)
    room = window_tokens - head
    # One token at least, or the first target would be predicted from the head's last token.
    overlap = max(1, min(overlap_tokens, room // 2))
    pending = sequence.supervised
    end = 0
    while pending:
        first, last = pending[0]
        begin = max(head, end - overlap, min(first - overlap, last - room))
        taken = [(a, min(b, begin + room)) for a, b in pending if a < begin + room]
        end = taken[-1][1]
        pending = [(max(a, end), b) for a, b in pending if b > end]
        gap = begin - head
        yield TokenSequence(
            token_ids=sequence.token_ids[:head] + sequence.token_ids[begin:end],
            supervised=[(a - gap, b - gap) for a, b in taken],
            head=head,
        )
