"""One service's waiting work, in the order that it is handed out."""

from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass, field
from itertools import chain

from massloop.state.work import OpenWork
from massloop.v1.work_pb2 import PURPOSE_COLLECTION


@dataclass(eq=False)
class Queue(MutableMapping[str, OpenWork]):
    """By work id: the longest chains first, and among equals the oldest.

    A step of a search has the rest of that search and a whole collection behind it. What comes
    after a search is wide and short, and can fill whichever slots the searches leave.
    """

    long: dict[str, OpenWork] = field(default_factory=dict)
    short: dict[str, OpenWork] = field(default_factory=dict)

    def __getitem__(self, name: str) -> OpenWork:
        return self.long.get(name) or self.short[name]

    def __setitem__(self, name: str, waiting: OpenWork) -> None:
        (self.short if waiting.work.purpose == PURPOSE_COLLECTION else self.long)[name] = waiting

    def __delitem__(self, name: str) -> None:
        del (self.long if name in self.long else self.short)[name]

    def __contains__(self, name: object) -> bool:
        return name in self.long or name in self.short

    def __iter__(self) -> Iterator[str]:
        return chain(self.long, self.short)

    def __len__(self) -> int:
        return len(self.long) + len(self.short)
