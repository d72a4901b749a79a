"""Who gets the free slots of one service. Pure: the driver brings the counts.

Each slot goes to the mandate that holds fewest, and there to the run that holds fewest. Ties go to
whoever was served longest ago, so that runs take turns when there are more of them than slots.
Nothing is taken back: a newcomer's share builds up as the work of others ends.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from massloop.state.work import SUSPECT_DEATHS


@dataclass(frozen=True)
class Room:
    """One replica's slots."""

    slots: int
    busy: int = 0
    survivors: int = 0
    """How much of its work has been on a replica that died."""
    suspect: bool = False
    """Whether that has befallen some of it so often that it may be the cause."""


@dataclass(frozen=True)
class Bid:
    """One run."""

    mandate: str
    waiting: Sequence[int]
    """For each piece of work that it could start, in order: how many replicas died under it."""
    per_replica: int
    held: Mapping[str, int] = field(default_factory=dict)
    """The slots that it has, by replica."""
    served: int = 0
    """When it last got a slot, on any rising scale."""


@dataclass(frozen=True)
class Grant:
    bid: int
    work: int
    """Places in the list of bids, and in that bid's `waiting`."""
    replica: str


def share(bids: Sequence[Bid], rooms: Mapping[str, Room]) -> Iterator[Grant]:
    """Hand out slots until none is left that waiting work may use."""
    rooms = {name: room for name, room in rooms.items() if room.busy < room.slots}
    held = [Counter(bid.held) for bid in bids]
    queues = {place: deque(enumerate(bid.waiting)) for place, bid in enumerate(bids) if bid.waiting}
    runs = [(sum(bid.held.values()), bid.served) for bid in bids]
    mandates: dict[str, tuple[int, int]] = {}
    for bid, (count, served) in zip(bids, runs, strict=True):
        total, latest = mandates.get(bid.mandate, (0, 0))
        mandates[bid.mandate] = (total + count, max(latest, served))
    clock = max((bid.served for bid in bids), default=0)

    while queues and rooms:
        place = min(queues, key=lambda at: (mandates[bids[at].mandate], runs[at]))
        bid, (work, deaths) = bids[place], queues[place].popleft()
        usable = [name for name in rooms if held[place][name] < bid.per_replica]
        if not usable or not queues[place]:
            del queues[place]
        if (replica := _roomiest(rooms, usable, deaths)) is None:
            continue
        yield Grant(place, work, replica)
        clock += 1
        held[place][replica] += 1
        runs[place] = (runs[place][0] + 1, clock)
        mandates[bid.mandate] = (mandates[bid.mandate][0] + 1, clock)
        rooms[replica] = _with_more_work(rooms[replica], deaths)
        if rooms[replica].busy == rooms[replica].slots:
            del rooms[replica]


def _roomiest(rooms: Mapping[str, Room], names: list[str], deaths: int) -> str | None:
    """The least busy replica. Suspects never share one, so that a death points at one of them."""
    if deaths >= SUSPECT_DEATHS:
        names = [name for name in names if not rooms[name].suspect]
    return min(
        names, key=lambda name: (deaths and rooms[name].survivors, rooms[name].busy), default=None
    )


def _with_more_work(room: Room, deaths: int) -> Room:
    return replace(
        room,
        busy=room.busy + 1,
        survivors=room.survivors + bool(deaths),
        suspect=room.suspect or deaths >= SUSPECT_DEATHS,
    )
