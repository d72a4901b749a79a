"""A log of any length, for the benchmarks of restart and replay.

Every event is really signed, and the product's reader accepts it. A run has the paper's search and
collection on 12 tasks, and an episode has three handoffs. The model's answers are made up. The
first half of a long log is finished runs, each under its own mandate; the rest is one endless run.
"""

import argparse
import random
import shutil
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.log.open import open_log
from massloop.adapters.log.replay import Replay
from massloop.audit.checkpoints import sign_checkpoint
from massloop.audit.saved_checkpoints import saved_heads
from massloop.domain.presets import PRESETS
from massloop.governance.mandate import mandate_id
from massloop.governance.merkle import Frontier, leaf_hash
from massloop.state.events import event_of, sign
from massloop.state.reducer import evolve
from massloop.v1.results_pb2 import CheckResult, HandoffChecked
from tests.support.world import KEYS, World, named, result_of, task

TASKS = [task(f"task-{n}", "train" if n < 10 else "holdout") for n in range(12)]
SETTINGS = {
    "search": {"strategy": "incumbent", "iterations": 11, "start": "first"},
    "collection": PRESETS["paper"]["collection"] | {"against_bare": "skip"},
}
AGENTS = ("plan", "write", "review")
SLOTS = 16


class Simulation(World):
    """It keeps only the records that have not been taken, and trusts its own signatures."""

    def __init__(self, generations=None):
        super().__init__(TASKS, generations=generations, **SETTINGS)

    def land(self, record):
        self.log.append(record)
        event = evolve(self.state, record, verified=True)
        for plan in self.plans.values():
            plan.note(event)

    def reports(self):
        """All that is left to hear of one piece of work in hand."""
        running = list(self.run.running.values())
        for held in random.Random(self.state.sequence).sample(running, min(len(running), 1)):
            agents = AGENTS if held.kind == "episode" else ()
            for step, agent in enumerate(agents[held.step :], held.step + 1):
                checks = [CheckResult(name=f"{agent}.md exists", passed=True)]
                handoff = HandoffChecked(agent=agent, passed=True, checks=checks)
                handoff.snapshot = named(held.work.id, step)
                yield self.report(held, handoff, step)
            yield self.report(held, result_of(held.work))

    def take(self, most):
        while len(self.log) < most and self.run.active:
            for record in self.due(SLOTS):
                self.land(record)
            for record in self.reports():
                self.land(record)
        taken, self.log = self.log[:most], self.log[most:]
        return taken


@dataclass(frozen=True)
class LongLog:
    folder: Path
    events: int

    @classmethod
    def within(cls, parent, events):
        """It is made unless it is there."""
        made, draft = cls(parent / str(events), events), cls(parent / "draft", events)
        if not made.folder.exists():
            shutil.rmtree(draft.folder, ignore_errors=True)
            draft._write()
            draft.folder.rename(made.folder)
        return made

    def open(self):
        return closing(open_log(str(self.folder / "events.sqlite")))

    def key_values(self, name):
        return KeyValueStore.in_folder(self.folder / name)

    def replay(self, snapshots=None):
        """As the first start after an upgrade does, with no signature checked again."""
        heads = saved_heads(self.key_values("checkpoints"))
        with self.open() as log, closing(Replay(log, snapshots, heads)) as replay:
            replay.advance(heads)
        return replay.ledger

    def _write(self):
        trees = {}
        with self.open() as log:
            for mandate, records in _batches(self.events):
                log.append(mandate, *records)
                tree = trees.setdefault(mandate, Frontier())
                for record in records:
                    tree.append(leaf_hash(record))
        for name, tree in trees.items():
            self.key_values("checkpoints").put(
                name, sign_checkpoint(KEYS["authority"], name, tree, 0)
            )


def _batches(events):
    finished = Simulation(generations=2).take(events)
    copies = events // 2 // len(finished)
    yield from (_copied(finished, number) for number in range(copies))
    endless = Simulation()
    for left in range(events - copies * len(finished), 0, -5_000):
        yield endless.state.id, endless.take(min(left, 5_000))
        assert endless.run.active, endless.status.detail


def _copied(records, number):
    """The same run under a mandate of its own. Signing it anew is cheaper than simulating it."""
    events = [event_of(record) for record in records]
    grant = events[0].mandate_granted
    grant.mandate_json = grant.mandate_json.replace('"nonce":"', f'"nonce":"{number}')
    mandate = mandate_id(grant.mandate_json)
    for event in events:
        event.mandate = mandate
    return mandate, [sign(event, KEYS[event.emitter]) for event in events]


@contextmanager
def options(description):
    """The number of events that the command line asks for, and the folder for logs."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the logs for the next time")
    given = parser.parse_args()
    if given.events < 10_000:
        parser.error("give at least 10,000 events")
    with tempfile.TemporaryDirectory() as folder:
        yield given.events, (given.keep or Path(folder)).absolute()
