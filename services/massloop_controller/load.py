"""Running counts of the slots in use, so that sharing them out never looks at each attempt."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeVar

from massloop.governance.mandate import Service
from massloop.state.run import Run
from massloop.state.work import SUSPECT_DEATHS
from massloop_controller.shares import Room

K = TypeVar("K")


class Load:
    def __init__(self) -> None:
        self._held: dict[tuple[Run, Service], Counter[str]] = {}
        self._busy: Counter[tuple[Service, str]] = Counter()
        self._survivors: Counter[str] = Counter()
        self._suspects: Counter[str] = Counter()

    def add(self, run: Run, service: Service, replica: str, deaths: int, by: int = 1) -> None:
        held = self._held.setdefault((run, service), Counter())
        _count(held, replica, by)
        if not held:
            del self._held[run, service]
        _count(self._busy, (service, replica), by)
        _count(self._survivors, replica, by * bool(deaths))
        _count(self._suspects, replica, by * (deaths >= SUSPECT_DEATHS))

    def remove(self, run: Run, service: Service, replica: str, deaths: int) -> None:
        self.add(run, service, replica, deaths, by=-1)

    def held(self, run: Run, service: Service) -> Mapping[str, int]:
        """By replica."""
        return self._held.get((run, service), {})

    def room(self, service: Service, replica: str, slots: int) -> Room:
        busy = self._busy[service, replica]
        return Room(slots, busy, self._survivors[replica], replica in self._suspects)


def _count(counts: Counter[K], key: K, by: int) -> None:
    """Replicas and runs come and go, so no zero is kept."""
    counts[key] += by
    if not counts[key]:
        del counts[key]
