"""The acts of principals and approvers. They are signed here, so no service holds their keys."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import Message

from massloop.client.connection import Connection
from massloop.client.grant import draw_up, store_task, with_terms
from massloop.client.source import Source
from massloop.core.events import public_key, sign, with_payload
from massloop.core.mandate import PRINCIPAL, Ancestor, GrantedTask, Mandate, mandate_id
from massloop.core.settings import Settings
from massloop.core.views import MandateStatus
from massloop.errors import InputError
from massloop.project.sources import Project
from massloop.rpc.transport import now_ms
from massloop.v1.events_pb2 import Event
from massloop.v1.governance_pb2 import MandateAmended, MandateGranted


class Act(MandateStatus):
    """A mandate, just after the log has accepted an act of its principal or an approver."""

    changed: list[str] = []  # noqa: RUF012
    """For an amendment: what differs from the terms before it."""
    warnings: list[str] = []  # noqa: RUF012
    """What should have followed from it and did not."""


def find_mandate(source: Source, name: str) -> MandateStatus:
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
            return found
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


def stored_tasks(connection: Connection, project: Project) -> list[GrantedTask]:
    stores, salt = (connection.artifacts, connection.sealed), connection.service_keys().sealed_salt
    return [store_task(task, *stores, salt) for task in project.tasks]


@dataclass(frozen=True)
class Signer:
    connection: Connection
    key: Ed25519PrivateKey

    def grant(self, project: Project, parent: str | None = None) -> Act:
        ancestor = ancestor_of(self.connection, parent, project) if parent else None
        terms = self._drawn_up(project, ancestor)
        if terms.principal != public_key(self.key):
            raise InputError("mandate.yaml names another principal, whose key must sign the grant")
        text = terms.to_json()
        return self.submit(Event(mandate=mandate_id(text)), MandateGranted(mandate_json=text))

    def amend(self, mandate: MandateStatus, project: Project, reason: str) -> Act:
        if project.terms is None and not mandate.terms.derived:
            raise InputError("there is no mandate.yaml beside the config to take the terms from")
        return self._replace(mandate, self._drawn_up(project, mandate.terms.ancestor), reason)

    def widen(self, mandate: MandateStatus, settings: Settings) -> None:
        """Let a derived mandate cover new settings too. Its other runs still need the old."""
        old = mandate.terms
        wanted = draw_up(settings, None, list(old.tasks), {}, old.principal)
        limits = {
            key: limit and (asked := getattr(wanted.limits, key)) and max(limit, asked)
            for key, limit in old.limits.model_dump(include={"agents", "generations"}).items()
        }
        wider = {
            "tools": tuple(dict.fromkeys((*old.tools, *wanted.tools))),
            "network": old.network or wanted.network,
            "limits": old.limits.model_copy(update=limits),
        }
        self._replace(mandate, old.model_copy(update=wider), "derived from new settings")

    def hand_over(self, mandate: MandateStatus) -> Act:
        """Name this connection's services in a mandate that has come from other ones."""
        services = dict(sorted(self.connection.service_keys().keys.items()))
        terms = mandate.terms.model_copy(update={"services": services})
        return self._replace(mandate, terms, "moved to other services")

    def act(self, mandate: MandateStatus, what: Message, run: str = "") -> Act:
        if mandate.terms.principal != public_key(self.key):
            raise InputError(f"that key is not the principal's of mandate {mandate.mandate[:12]}")
        return self.submit(Event(mandate=mandate.mandate, run=run, cause=mandate.last_act), what)

    def submit(self, header: Event, what: Message) -> Act:
        header.emitter, header.time_ms = header.emitter or PRINCIPAL, now_ms()
        warnings = self.connection.submit(sign(with_payload(header, what), self.key))
        return Act(**dict(find_mandate(self.connection, header.mandate)), warnings=warnings)

    def _replace(self, mandate: MandateStatus, terms: Mandate, reason: str) -> Act:
        old = mandate.terms
        distrusted = tuple(dict.fromkeys((*old.distrusted, *terms.distrusted)))
        terms = terms.model_copy(update={"nonce": old.nonce, "distrusted": distrusted})
        if not (changed := differences(old, terms)):
            raise InputError("the project gives the terms that are in force; nothing to amend")
        act = self.act(mandate, MandateAmended(mandate_json=terms.to_json(), reason=reason))
        return act.model_copy(update={"changed": changed})

    def _drawn_up(self, project: Project, ancestor: Ancestor | None) -> Mandate:
        tasks = stored_tasks(self.connection, project)
        services = dict(sorted(self.connection.service_keys().keys.items()))
        return draw_up(
            project.settings, project.terms, tasks, services, public_key(self.key), ancestor
        )
