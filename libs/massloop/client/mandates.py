"""Finding a mandate, and what differs between two."""

from massloop.client.grant import with_terms
from massloop.client.seen_rows import refuse_seen_rows
from massloop.client.source import Source
from massloop.domain.settings import Settings
from massloop.errors import FatalError, InputError
from massloop.governance.mandate import Ancestor, GrantedTask, Mandate
from massloop.project.sources import Project
from massloop.views.documents import MandateStatus


class Act(MandateStatus):
    """A mandate, just after the log has accepted an act of its principal or an approver."""

    changed: list[str] = []  # noqa: RUF012
    """For an amendment: what differs from the terms before it."""
    warnings: list[str] = []  # noqa: RUF012
    """What should have followed from it and did not."""


def whole(found: MandateStatus) -> MandateStatus:
    if found.unreadable:
        raise FatalError(found.unreadable)
    return found


def find_mandate(source: Source, name: str) -> MandateStatus:
    return whole(mandate_named(source, name))


def mandate_named(source: Source, name: str) -> MandateStatus:
    """By its id or a unique prefix, by one of its runs, or `last`."""
    granted = source.mandates()
    found = (
        granted[-1:]
        if name == "last"
        else [
            one
            for one in granted
            if name and any(id.startswith(name) for id in (one.mandate, *one.runs))
        ]
    )
    if len(found) != 1:
        problem = "several mandates fit" if found else "no mandate or run is named"
        raise InputError(f"{problem} {name!r}; massloop mandate show lists the mandates")
    return found[0]


def written_for(source: Source, settings: Settings) -> MandateStatus:
    """The latest mandate that a principal wrote for the project of this name."""
    for found in reversed(source.mandates()):
        if found.terms.name == settings.name and not found.terms.derived:
            return whole(found)
    raise InputError(
        f"no mandate has been granted for {settings.name!r}. Its principal grants mandate.yaml "
        "with: massloop mandate grant CONFIG --key FILE"
    )


def granted_for(source: Source, project: Project, name: str | None) -> MandateStatus:
    """The mandate to run a project under. A mandate.yaml that is not in force is refused."""
    found = find_mandate(source, name) if name else written_for(source, project.settings)
    if project.terms and found.terms.derived:
        raise InputError(
            f"mandate {found.mandate[:12]} was derived from a config, and this project "
            "has a mandate.yaml. Its principal grants that with: massloop mandate grant"
        )
    if project.terms and (
        edits := differences(found.terms, with_terms(found.terms, project.terms))
    ):
        raise InputError(
            f"mandate.yaml is not what mandate {found.mandate[:12]} grants: "
            f"{'; '.join(edits[:5])}. Its principal can amend it: massloop mandate amend"
        )
    return found


def ancestor_of(source: Source, parent: str, project: Project) -> Ancestor:
    """`parent` is RUN:GENERATION."""
    name, _, number = parent.rpartition(":")
    if not name or not number.isdecimal():
        raise InputError(f"{parent!r} is not RUN:GENERATION, as in last:2")
    run, settings = source.status(name), project.settings
    mandate = find_mandate(source, run.mandate)
    made = {g.number: g.adapter_digest for g in run.generations if g.status == "promoted"}
    if mandate.status != "active":
        raise InputError(f"the mandate of run {run.run} is {mandate.status}, so it is no parent")
    if not mandate.terms.derived and not project.terms:
        raise InputError(
            f"run {run.run} has a written mandate, so what descends from it needs one too; "
            "see massloop mandate grant --parent"
        )
    if not (adapter := made.get(int(number))):
        raise InputError(f"run {run.run} has no promoted generation {number} that still stands")
    if (mandate.terms.model, mandate.terms.revision) != (
        settings.model.weights,
        settings.model.revision,
    ):
        raise InputError(f"run {run.run} has another base model: {mandate.terms.model}")
    refuse_seen_rows(source, run.run, project)
    return Ancestor(
        mandate=mandate.mandate,
        run=run.run,
        generation=int(number),
        adapter=adapter,
        rank=run.generations[int(number)].rank,
        events=mandate.events,
        root=mandate.root,
    )


def differences(old: Mandate, new: Mandate) -> list[str]:
    before, after = (m.model_dump(mode="json", exclude={"tasks", "nonce"}) for m in (old, new))
    lines = []
    for key in before:
        parts = [(key, before[key], after[key])]
        if isinstance(before[key], dict) and isinstance(after[key], dict):
            names = {**before[key], **after[key]}
            parts = [(f"{key}.{n}", before[key].get(n), after[key].get(n)) for n in names]
        lines += [f"{name}: {was} -> {now}" for name, was, now in parts if was != now]
    return lines + task_differences(old.tasks, new.tasks)


def task_differences(old: tuple[GrantedTask, ...], new: tuple[GrantedTask, ...]) -> list[str]:
    before, after = ({task.id: task for task in tasks} for tasks in (old, new))
    return [
        f"task {name} is {'new' if name not in before else 'changed' if name in after else 'gone'}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]
