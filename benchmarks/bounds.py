"""How soon a recorded cycle could have ended.

The real `decide` is given the run's own results again, on a clock that only the model's latencies
move. With no limit on slots, each piece of work then starts as early as its dependencies allow.
"""

import heapq
import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass

from massloop.adapters.home import Home
from massloop.domain.settings import Settings
from massloop.governance.mandate import Mandate
from massloop.state.events import open_record, payload_of
from tests.support.world import World


@dataclass(frozen=True)
class Recorded:
    tasks: list
    settings: Settings
    results: dict
    latencies: dict
    """By work id: the seconds that the model took over it."""
    seconds: float
    """From the run's start to its last ranking."""

    @classmethod
    def read(cls, home, seconds_a_token):
        events = []
        with closing(Home(home).open_log()) as log, closing(log.reader()) as reader:
            while records := reader.poll(0):
                events += [open_record(record.data)[0] for record in records]
        grant, start, *_ = events
        if any(event.work_assigned.attempt > 1 for event in events):
            sys.exit("some work was done twice, so this run cannot be compared with a bound")
        last = {event.attempt.work: event for event in events if event.attempt.work}
        return cls(
            list(Mandate.model_validate_json(grant.mandate_granted.mandate_json).tasks),
            Settings.model_validate_json(start.run_started.settings_json),
            {name: payload_of(event) for name, event in last.items()},
            {name: event.attempt.output_tokens * seconds_a_token for name, event in last.items()},
            (max(event.time_ms for event in last.values()) - start.time_ms) / 1000,
        )

    def schedule(self, slots=sys.maxsize):
        """For each service, the start and the end of each piece of its work."""
        settings = self.settings.model_dump(mode="json")
        world = World(self.tasks, lambda work: self.results[work.id], **settings)
        spans, pending, now = defaultdict(list), [], 0.0
        while not world.plan.queued["trainer"]:
            due = world.due(slots)
            for record in due:
                world.control([record])
                if world.in_flight:
                    held = world.run.running[world.accepted[-1].work_assigned.work.id]
                    end = now + self.latencies[held.work.id]
                    spans[held.service].append((now, end))
                    heapq.heappush(pending, (end, held.cause, world.in_flight.pop()))
            if not due:
                now, _, result = heapq.heappop(pending)
                world.land(result)
        return spans


def end_of(schedule):
    return max(end for spans in schedule.values() for _, end in spans)


def plain_bound(earliest, slots):
    """The critical path, or the busiest service's work over its slots."""
    return max(end_of(earliest), *(work_after(0, spans) / slots for spans in earliest.values()))


def tight_bound(earliest, slots):
    """Work that cannot be done before some time, even with endless slots, must fit in after it."""
    ends = (
        start + work_after(start, spans) / slots
        for spans in earliest.values()
        for start in {start for start, _ in spans}
    )
    return max(end_of(earliest), *ends)


def work_after(time, spans):
    return sum(end - max(start, time) for start, end in spans if end > time)
