"""Removes from a home what its record does not need."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from massloop.artifacts.references import Kind, Reference, is_whole, named_by, reached
from massloop.artifacts.store import ArtifactStore
from massloop.audit.kept import all_kept
from massloop.client.past import past_of
from massloop.client.recipe import recipe_of
from massloop.client.source import LocalSource
from massloop.core.events import SetAside, open_record
from massloop.core.generation import Generation
from massloop.core.ledger import Ledger
from massloop.core.state import Run
from massloop.core.views import View
from massloop.errors import FatalError, InputError, UpgradeError
from massloop.home import Home
from massloop.log.fold import ledger_over, read

GRACE_SECONDS = 3_600
"""An artifact is stored before the event that names it, so a young one may be no orphan."""

_PASSING = ("snapshot", "checkpoint")
_DERIVED = ("dataset", "adapter")


class Removed(View):
    files: int
    bytes: int


class Cleaned(View):
    dry_run: bool
    removed: dict[str, Removed]
    """By what they were: orphan, snapshot, checkpoint, dataset, adapter or cache."""
    kept: int
    """Artifacts that stay."""
    recent: int
    """Those of them that no event names, and that are too young to remove."""


def clean(home: Home, derived: bool, dry_run: bool) -> Cleaned:
    if not home.has_log:
        raise InputError(f"{home.path} has no log, so nothing tells what to keep; check --home")
    if home.log and (home.path / "events.sqlite").exists():
        raise InputError(
            f"{home.path} has a log of its own besides MASSLOOP_LOG, and cleaning by one would "
            "remove what the other needs; give each log its own home"
        )
    with home.alone():
        ledger, named = _read_in_full(home)
        store = home.artifacts()
        erased = {digest for state in ledger.granted() for digest in state.erased}
        spare = _rebuildable(home, ledger, erased) if derived else set()
        lasting = [each for each in named if each.kind not in _PASSING and each not in spare]
        kept = _kept(store, [*lasting, *_in_hand(ledger)], erased)
        # What only a snapshot names, such as its workspace, counts as the snapshot's.
        kinds, seen = dict[str, str](), set[Reference]()
        for root in spare.union(each for each in named if each.kind in _PASSING):
            kinds |= {each.digest: root.kind for each in reached(store, [root], seen)}

        files, sizes, staying, recent = Counter[str](), Counter[str](), 0, 0
        for digest, size, written in list(store.listing()):
            young = digest not in kinds and written > time.time() - GRACE_SECONDS
            if digest in kept or young:
                staying, recent = staying + 1, recent + (digest not in kept)
                continue
            kind = kinds.get(digest, "orphan")
            files[kind], sizes[kind] = files[kind] + 1, sizes[kind] + size
            if not dry_run:
                store.delete(digest)
        for unpacked in ("adapters", "bases"):
            for size in _clear(home.path / "cache" / unpacked, dry_run):
                files["cache"], sizes["cache"] = files["cache"] + 1, sizes["cache"] + size
    removed = {kind: Removed(files=files[kind], bytes=sizes[kind]) for kind in sorted(files)}
    return Cleaned(dry_run=dry_run, removed=removed, kept=staying, recent=recent)


def _read_in_full(home: Home) -> tuple[Ledger, set[Reference]]:
    """A log with a hole makes the fold set aside what follows, whose artifacts are no orphans."""
    named, attempts, doubts = set(), set(), dict[str, str]()
    kept = all_kept(home.shelf("checkpoints", sealed=True))
    if home.artifacts_at and not (home.sealed_at and kept):
        raise InputError(
            "nothing was removed: only the checkpoints in MASSLOOP_SEALED show that this log is "
            "the one that MASSLOOP_ARTIFACTS serves, and there are none; set it as the controller's"
        )
    with closing(home.open_log("read")) as log:
        ledger = ledger_over(log)
        for record in read(log, None):
            accepted = not ledger.land(record.mandate, record.data)
            state = ledger.state(record.mandate)
            if state.halted:
                raise UpgradeError(f"nothing was removed: {state.halted}")
            if state.id in kept and state.sequence == kept[state.id].events:
                kept[state.id].require(state.tree)
            try:
                event, _ = open_record(record.data)
            except SetAside as reason:
                doubts.setdefault(record.mandate, f"a damaged record ({reason})")
                continue
            attempt = (record.mandate, event.run, event.attempt.work, event.attempt.number)
            if accepted:
                named.update(named_by(event))
                assigned = event.work_assigned
                attempts.add((record.mandate, event.run, assigned.work.id, assigned.attempt))
            elif event.HasField("attempt") and attempt not in attempts:
                doubts.setdefault(record.mandate, "a report of work that it never handed out")
    for mandate, checkpoint in kept.items():
        if ledger.state(mandate).sequence < checkpoint.events:
            checkpoint.require(ledger.state(mandate).tree)
    for mandate, doubt in doubts.items():
        # Where the authority vouches for every event, the rest is another program's rubbish.
        vouched = kept[mandate].events if mandate in kept else 0
        if not kept or vouched != ledger.state(mandate).sequence:
            raise _unreadable(mandate, doubt)
    if not ledger.granted():
        raise InputError(f"the log of {home.path} is empty, so nothing tells what to keep")
    return ledger, named


def _unreadable(mandate: str, what: str) -> FatalError:
    return FatalError(
        f"nothing was removed: the log of mandate {mandate[:12]} holds {what}, so some of it may "
        "be lost. Restore it from a backup"
    )


def _in_hand(ledger: Ledger) -> Iterator[Reference]:
    for _, run in ledger.runs():
        for held in (*run.running.values(), *run.unassigned()):
            if held.resume_from:
                kind: Kind = "checkpoint" if held.work.HasField("training") else "snapshot"
                yield Reference(kind, held.resume_from)


def _kept(store: ArtifactStore, needed: list[Reference], erased: set[str]) -> set[str]:
    kept, seen = set(), set[Reference]()
    for root in needed:
        for each in reached(store, [root], seen):
            kept.add(each.digest)
            lasting = each.names_others and root.kind not in (*_PASSING, *_DERIVED)
            if lasting and each.digest not in erased and not store.has(each.digest):
                raise FatalError(
                    f"nothing was removed: the {each.kind} {each.digest} is missing, so its files "
                    "cannot be told from orphans. Restore it from a backup, or erase it on record"
                )
    return kept


def _rebuildable(home: Home, ledger: Ledger, erased: set[str]) -> set[Reference]:
    """The datasets and adapters that `rebuild` can make again, and that nothing is using."""
    source, spare, needed = LocalSource(home, snapshots=False), set[Reference](), set()
    store, again = source.artifacts, set[str]()
    for state in ledger.granted():
        if state.terms.ancestor:
            needed.add(Reference("adapter", state.terms.ancestor.adapter))
        for run in state.runs.values():
            if run.study and not (run.completed or run.cancelled or state.revocation):
                needed |= {Reference("adapter", a.adapter) for a in run.study.arms if a.adapter}
            trained = [generation for generation in run.generations if generation.trained]
            past = past_of(source, run.id) if trained else None
            for generation in trained:
                assert past is not None
                recipe, parent = recipe_of(past, generation.number), generation.parent.adapter
                made = (
                    Reference("dataset", recipe.dataset),
                    Reference("adapter", recipe.trained.adapter),
                )
                inputs = set(recipe.trajectories.values())
                possible = (
                    not recipe.misranked
                    and not recipe.trained.gpu
                    and not erased & {*inputs, *(each.digest for each in reached(store, made))}
                    and all(map(store.has, inputs))
                    and (parent in ("", *again) or is_whole(store, Reference("adapter", parent)))
                )
                if possible:
                    again.add(recipe.trained.adapter)
                (spare if possible and not _in_use(run, generation) else needed).update(made)
    return spare - needed


def _in_use(run: Run, generation: Generation) -> bool:
    serves = generation.weights == run.generations[run.serving].weights
    return not run.state.revocation and (serves or not run.completed)


def _clear(folder: Path, dry_run: bool) -> list[int]:
    """The sizes of its files."""
    sizes = [path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()]
    for entry in () if dry_run else list(folder.glob("*")):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    return sizes
