"""Replay of a long log, signatures not checked again, beside the `eventsourcing` library.

    python -m benchmarks.replay [--events N] [--keep DIR]

Both read SQLite, with as many streams, as many events in each, and the same mean size. Ours is the
product's reader, with every rule, the run's hash chain and the Merkle tree. The library's
aggregate only notes open work and adds up tokens. It is written in both of the library's styles:
with `@event`, as its README has it, and with an explicit event class.
Times are CPU time. All replay at once, each in a process, so that a machine whose speed
drifts favours none. Exits with 1 if the target is missed.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import cycle, islice
from multiprocessing import get_context

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from benchmarks.long_log import LongLog, options
from massloop.adapters.log.replay import read
from massloop.domain.documents import digest_of
from massloop.governance.merkle import Frontier, leaf_hash
from massloop.state.events import event_of

TARGET = 1.5
SAMPLES = 2_000


class Decorated(Aggregate):
    def __init__(self):
        self.open, self.tokens, self.count = {}, 0, 0

    @event("Landed")
    def land(self, kind, run, generation, cause, work, tokens, rest):
        note(self, kind, work, tokens)


class Explicit(Aggregate):
    def __init__(self):
        self.open, self.tokens, self.count = {}, 0, 0

    class Landed(Aggregate.Event):
        kind: str
        run: str
        generation: int
        cause: int
        work: str
        tokens: int
        rest: str

        def apply(self, aggregate):
            note(aggregate, self.kind, self.work, self.tokens)

    def land(self, **fields):
        self.trigger_event(self.Landed, **fields)


def note(aggregate, kind, work, tokens):
    aggregate.count += 1
    aggregate.tokens += tokens
    if kind == "work_assigned":
        aggregate.open[work] = kind
    else:
        aggregate.open.pop(work, None)


def stored_like(app, style, records, size):
    """The library's stored form of these events, with one string of padding to a mean `size`."""

    def stored(padding):
        aggregate = style()
        for one in map(event_of, records):
            aggregate.land(
                kind=one.WhichOneof("payload"),
                run=one.run,
                generation=one.generation,
                cause=one.cause,
                work=one.attempt.work or one.work_assigned.work.id,
                tokens=one.attempt.output_tokens,
                rest="x" * padding,
            )
        return [app.mapper.to_stored_event(each) for each in aggregate.collect_events()[1:]]

    return stored(size - sum(len(each.state) for each in stored(0)) // len(records))


def application(path):
    return Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": path})


def write_peer(path, style, lengths, records, size):
    """Returns each aggregate's id and how many events it has."""
    with closing(application(path)) as app:
        samples, streams = cycle(stored_like(app, style, records, size)), {}
        for length in lengths:
            app.save(aggregate := style())
            streams[aggregate.id] = length
            app.recorder.insert_events(
                [
                    replace(sample, originator_id=aggregate.id, originator_version=version)
                    for version, sample in zip(range(2, length + 1), samples, strict=False)
                ]
            )
    return streams


def replay_peer(path, streams):
    with closing(application(path)) as app:
        began = time.process_time()
        for name, length in streams.items():
            assert app.repository.get(name).count == length - 1
        return time.process_time() - began


def replay_ours(long, lengths):
    began = time.process_time()
    states = long.replay().states
    assert {name: state.sequence for name, state in states.items()} == lengths
    return time.process_time() - began


def read_ours(long, hashed):
    """With `hashed`, also what the formats ask of any reader, before its first rule."""
    began, tree, chain = time.process_time(), Frontier(), ""
    with long.open() as log:
        for _, record in read(log, None):
            event_of(record)
            if hashed:
                tree.append(leaf_hash(record))
                chain = digest_of(chain.encode() + record)
    return time.process_time() - began


def main():
    with options(__doc__) as (events, folder), tempfile.TemporaryDirectory() as scratch:
        long, lengths, size = LongLog.within(folder, events), Counter(), 0
        with long.open() as log:
            records = [record.data for record in islice(read(log, None), SAMPLES)]
            for mandate, data in read(log, None):
                lengths[mandate] += 1
                size += len(data)
        size //= events
        jobs = [(replay_ours, long, lengths), (read_ours, long, False), (read_ours, long, True)]
        for style in (Decorated, Explicit):
            path = f"{scratch}/{style.__name__}"
            jobs.append(
                (replay_peer, path, write_peer(path, style, lengths.values(), records, size))
            )
        with ProcessPoolExecutor(len(jobs), get_context("fork")) as processes:
            started = [processes.submit(*job) for job in jobs]
        ours, decoding, hashing, decorated, explicit = (each.result() for each in started)

    print(f"{events:,} events of {size} bytes on average, in {len(lengths)} streams")
    for name, seconds in {
        "massloop, read and decode": decoding,
        "  and hash": hashing,
        "  and apply: the whole replay": ours,
        "eventsourcing, with @event": decorated,
        "eventsourcing, explicit class": explicit,
    }.items():
        print(f"{name:32} {seconds:6.1f} s {seconds / events * 1e6:6.1f} us an event")
    for name, seconds in (("@event", decorated), ("the explicit class", explicit)):
        verdict = "met" if seconds / ours >= TARGET else "missed"
        print(f"{seconds / ours:.2f} times as fast as {name}: the target of {TARGET} is {verdict}")
    return int(min(decorated, explicit) / ours < TARGET)


if __name__ == "__main__":
    sys.exit(main())
