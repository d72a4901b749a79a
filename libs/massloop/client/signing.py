"""The acts of principals and approvers. They are signed here, so no service holds their keys."""

from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import Message

from massloop.adapters.rpc.transport import now_ms
from massloop.client.connection import Connection
from massloop.client.mandates import (
    Act,
    ancestor_of,
    differences,
    draw_up,
    find_mandate,
    store_task,
)
from massloop.client.score import seal_score
from massloop.domain.network import union
from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.governance.mandate import (
    APPROVER,
    PRINCIPAL,
    Ancestor,
    GrantedTask,
    Mandate,
    mandate_id,
)
from massloop.project.agent import store_folder
from massloop.project.sources import Project, ScoreSource
from massloop.state.events import public_key, sign, with_payload
from massloop.v1.events_pb2 import Event
from massloop.v1.governance_pb2 import (
    ChangeApproved,
    ChangeRejected,
    MandateAmended,
    MandateGranted,
)
from massloop.views.documents import MandateStatus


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
        terms = self._drawn_up(project, mandate.terms.ancestor)
        if not project.settings.signal and not (project.terms and project.terms.file.labels):
            # Labels that were withheld are given up only by saying so.
            terms = terms.model_copy(update={"labels": terms.labels and mandate.terms.labels})
        return self._replace(mandate, terms, reason)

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
            "side_effects": tuple(dict.fromkeys((*old.side_effects, *wanted.side_effects))),
            "network": union(old.network, wanted.network),
            "labels": old.labels or settings.signal == "auto",
            "limits": old.limits.model_copy(update=limits),
        }
        self._replace(mandate, old.model_copy(update=wider), "derived from new settings")

    def mend_score(self, mandate: MandateStatus, source: ScoreSource) -> MandateStatus:
        score = seal_score(source, self.connection.sealed)
        if score == mandate.terms.score:
            return mandate
        terms = mandate.terms.model_copy(update={"score": score})
        return self._replace(mandate, terms, "the score function was mended")

    def hand_over(self, mandate: MandateStatus) -> Act:
        """Name this connection's services in a mandate that has come from other ones."""
        services = dict(sorted(self.connection.service_keys().keys.items()))
        terms = mandate.terms.model_copy(update={"services": services})
        return self._replace(mandate, terms, "moved to other services")

    def act(self, mandate: MandateStatus, what: Message, run: str = "") -> Act:
        if mandate.terms.principal != public_key(self.key):
            raise InputError(f"that key is not the principal's of mandate {mandate.mandate[:12]}")
        return self.submit(Event(mandate=mandate.mandate, run=run, cause=mandate.last_act), what)

    def answer(self, request: Event, sequence: int, what: ChangeApproved | ChangeRejected) -> Act:
        """To the change request that is event `sequence`, of which the header is enough."""
        header = Event(mandate=request.mandate, run=request.run, generation=request.generation)
        header.emitter, header.cause = APPROVER, sequence
        return self.submit(header, what)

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
        tasks, agent = stored_tasks(self.connection, project), project.settings.agent
        store = self.connection.artifacts
        if agent and agent.source and store_folder(agent, store, "the config") != agent.source:
            raise InputError(f"{agent.folder} changed while it was being read; try again")
        services = dict(sorted(self.connection.service_keys().keys.items()))
        terms = draw_up(
            project.settings, project.terms, tasks, services, public_key(self.key), ancestor
        )
        return terms.model_copy(update={"score": seal_score(project.score, self.connection.sealed)})
