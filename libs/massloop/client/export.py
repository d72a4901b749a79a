"""One generation as ordinary files: its adapter, workflows, dataset, trajectories and origin."""

import json
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path

import jinja2

from massloop.adapters.artifacts.merged import merged_under
from massloop.adapters.artifacts.references import Reference, is_whole, reached
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Tree, restore_tree
from massloop.adapters.folders import filled
from massloop.audit.statement import STATEMENT_FILE, Proven, Statement, check_statement, files_in
from massloop.client.history import RunIndex, erasures, index_of
from massloop.client.lineage import lineage_of
from massloop.client.show import workflow_yaml
from massloop.client.source import Source
from massloop.domain.atif import to_atif
from massloop.domain.conversation import Trajectory
from massloop.domain.dataset import CONVERSATIONS_FILE
from massloop.domain.workflow import Workflow
from massloop.errors import FatalError, InputError, MassloopError
from massloop.governance.proofs import inclusion_proof
from massloop.views.lineage import Lineage
from massloop.views.status import status_of

Seal = Callable[[str, int, str], bytes]
"""Gives the authority's checkpoint for a mandate, a count of its events, and a subject."""

_REFUSALS = {
    "revoked": "its mandate has been revoked",
    "rolled_back": "it was rolled back",
    "rejected": "it was rejected",
    "abandoned": "it was abandoned before promotion",
    "unfinished": "it has not been promoted",
}


def export(source: Source, run: str, number: int, target: Path, seal: Seal) -> None:
    index = index_of(source, run)
    lineage, status = _exportable(source, index, number), status_of(index.state, index.run)
    artifacts, gone = source.artifacts, []
    contents = _contents(index, lineage)
    erased = erasures(source)
    tainted = any(each.kind == "trajectory" and each.digest in erased for each in contents.values())
    for name, reference in list(contents.items()):
        lost = [each.digest for each in reached(artifacts, [reference]) if each.digest in erased]
        if lost and reference.kind == "adapter":
            raise InputError(
                f"generation {number} cannot be exported: its adapter is gone, since {lost[0]} "
                "was erased"
            )
        if lost:
            gone.append(f"{name}: {lost[0]} was erased")
        elif reference.kind == "dataset" and tainted:
            gone.append(f"{name}: it repeats a trajectory that was erased")
        elif reference.kind in ("adapter", "dataset") and not is_whole(artifacts, reference):
            raise FatalError(
                f"generation {number}'s {reference.kind} is not in the store; make it again with "
                f"massloop rebuild {status.run} --generation {number}"
            )
        else:
            continue
        del contents[name]

    with filled(target) as folder:
        for name, reference in contents.items():
            _write(artifacts, reference, folder / name, f"{status.run}/g{number}")
        merged = "adapter" in contents and merged_under(artifacts, contents["adapter"].digest)
        if merged:
            restore_tree(artifacts, merged, folder / "base")
        template = Path(__file__).with_name("model_card.md.jinja").read_text()
        card = jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
            run=status,
            generation=status.generations[number],
            lineage=lineage,
            gone=gone,
            merged=merged,
        )
        (folder / "README.md").write_text(card, encoding="utf-8")
        statement = Statement(
            mandate=status.mandate,
            run=status.run,
            generation=number,
            files={name: entry.content for name, entry in files_in(folder).items()},
            gone=tuple(gone),
            settings=status.settings.model_dump(mode="json"),
            lineage=lineage,
            records=tuple(_proven(index, lineage)),
        )
        checkpoint = seal(status.mandate, lineage.events, statement.subject())
        sealed = statement.model_copy(update={"checkpoint": checkpoint.hex()})
        text = json.dumps(sealed.model_dump(mode="json"), indent=1)
        (folder / STATEMENT_FILE).write_text(text + "\n")
        if problems := check_statement(folder, [lineage.founder]).problems:
            raise MassloopError(
                f"generation {number} was not exported, since its statement would not verify: "
                f"{problems[0]}. See its mandate's keys with massloop mandate show {status.run}"
            )


def _exportable(source: Source, index: RunIndex, number: int) -> Lineage:
    if number == 0:
        raise InputError("generation 0 is what the run started from, which has nothing to export")
    ready = [each.number for each in index.run.generations[1:] if each.outcome == "promoted"]
    have = f"it has {', '.join(map(str, ready)) or 'none yet'}"
    if not 0 < number < len(index.run.generations):
        raise InputError(f"run {index.run.id} has not finished generation {number}; {have}")
    lineage = lineage_of(source, index, number)
    if reason := _REFUSALS.get(lineage.status):
        if lineage.status == "rejected":
            reason += f" ({index.run.generations[number].rejection or 'by an approver'})"
        others = "" if lineage.status == "revoked" else f". Of those that can be, {have}"
        raise InputError(
            f"generation {number} of run {index.run.id} cannot be exported: {reason}{others}"
        )
    return lineage


def _contents(index: RunIndex, lineage: Lineage) -> dict[str, Reference]:
    """By path. The trajectories are those trained on, or in a search-only run the best ones."""
    made, contents = lineage.generations[-1], {}
    task_states = index.generation(made.number).task_states
    if made.adapter and made.dataset:
        contents["adapter"] = Reference("adapter", made.adapter.digest)
        contents[CONVERSATIONS_FILE] = Reference("dataset", made.dataset.digest)
    for task in made.tasks:
        best = task_states[task.task_id].incumbent
        if best is None or not best.workflow:
            continue
        contents[f"workflows/{task.task_id}.yaml"] = Reference("workflow", best.workflow)
        for episode in task.episodes:
            chosen = episode.use in ("train", "validation")
            if chosen if made.adapter else episode.work == best.episode:
                name = f"trajectories/{episode.work.replace('/', '.')}.json"
                contents[name] = Reference("trajectory", episode.trajectory)
    return contents


def _write(artifacts: ArtifactStore, reference: Reference, path: Path, cycle: str) -> None:
    path.parent.mkdir(exist_ok=True)
    if reference.kind == "adapter":
        restore_tree(artifacts, reference.digest, path)
    elif reference.kind == "dataset":
        chats = artifacts.get_document(reference.digest, Tree).files()[CONVERSATIONS_FILE]
        with path.open("wb") as file:
            file.writelines(artifacts.chunks(chats.content or ""))
    elif reference.kind == "workflow":
        workflow = artifacts.get_document(reference.digest, Workflow)
        path.write_text(workflow_yaml(workflow), encoding="utf-8")
    else:
        trajectory = artifacts.get_document(reference.digest, Trajectory)
        session = f"{cycle}/{'/'.join(path.stem.rsplit('.', 1))}"
        atif = to_atif(trajectory, session_id=session, version=version("massloop"))
        path.write_text(json.dumps(atif, indent=1) + "\n")


def _proven(index: RunIndex, lineage: Lineage) -> Iterator[Proven]:
    """Each act names the one before it, so all of them go in, whichever run they are about."""
    wanted: list[int | None] = [act.sequence for act in lineage.acts]
    for made in lineage.generations:
        consents = list(filter(None, (made.merge, made.consent)))
        wanted += [link.sequence for link in (made.dataset, made.adapter, *consents) if link]
        wanted += [*(consent.requested_at for consent in consents), made.promoted_at]
    facts = {fact.sequence: fact for fact in index.acts}
    facts |= {sequence: index.facts[sequence] for sequence in wanted if sequence}
    for sequence, fact in sorted(facts.items()):
        proof = tuple(node.hex() for node in inclusion_proof(index.leaves, sequence - 1))
        yield Proven(sequence=sequence, record=fact.record.hex(), proof=proof)
