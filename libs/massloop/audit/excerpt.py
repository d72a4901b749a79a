"""What a few signed records of a mandate show without the rest of its log."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from massloop.errors import UpgradeError
from massloop.governance.changes import covering
from massloop.governance.mandate import PRINCIPAL, Mandate, mandate_id
from massloop.state import acts
from massloop.state.attempts import KIND_REPORTED
from massloop.state.events import LaterRelease, Rejected, parsed, unpack_record
from massloop.state.work import SERVICE_FOR
from massloop.v1.events_pb2 import Event
from massloop.v1.governance_pb2 import ChangeRequested
from massloop.views.lineage import Consent, GenerationLineage, Lineage


class Fault(Exception):
    """The records do not show what is claimed. The message says why."""


class _Signed(NamedTuple):
    event: Event
    key: str
    terms: Mandate
    """Those in force after it."""


@dataclass
class Excerpt:
    mandate: str
    trusted: Collection[str]
    _records: dict[int, _Signed] = field(default_factory=dict)
    _last_act: int = 0

    @property
    def terms(self) -> Mandate:
        if not self._records:
            raise Fault("the statement does not begin with its mandate's grant")
        return self._records[next(reversed(self._records))].terms

    def add(self, sequence: int, record: bytes) -> None:
        """Take the next record, if it is signed by a key that the mandate then named for it."""
        try:
            event, key, kind = unpack_record(record)
            if event.mandate != self.mandate or sequence <= next(reversed(self._records), 0):
                raise Rejected("it is out of order, or of another mandate")
            terms = self._granted(event, key) if sequence == 1 else self._after(event, key, kind)
        except Rejected as reason:
            raise Fault(f"event {sequence}: {reason}") from None
        except LaterRelease:
            raise UpgradeError(
                f"event {sequence} is of a later release; upgrade massloop"
            ) from None
        self._records[sequence] = _Signed(event, key, terms)
        if event.emitter == PRINCIPAL:
            self._last_act = sequence

    def _granted(self, event: Event, key: str) -> Mandate:
        text = event.mandate_granted.mandate_json
        if key not in self.trusted:
            raise Rejected(f"the grant is signed by {key}, which is not a trusted key")
        if mandate_id(text) != self.mandate or parsed(Mandate, text).principal != key:
            raise Rejected("it is not this mandate's grant")
        return parsed(Mandate, text)

    def _after(self, event: Event, key: str, kind: str) -> Mandate:
        if not self.terms.names(event.emitter, key):
            raise Rejected(f"the mandate does not name its key for {event.emitter!r}")
        if not kind:
            raise LaterRelease
        work = KIND_REPORTED.get(kind)
        emitter = SERVICE_FOR[work] if work else acts.EMITTERS.get(kind, "controller")
        if event.emitter != emitter:
            raise Rejected(f"only the {emitter} emits {kind}")
        if emitter == PRINCIPAL and event.cause != self._last_act:
            raise Rejected("an act of the principal before it is left out")
        if kind in ("mandate_revoked", "ancestor_revoked"):
            raise Rejected("it revokes the mandate")
        if kind == "mandate_amended":
            return parsed(Mandate, event.mandate_amended.mandate_json)
        return self.terms

    def promoted_adapter(self, lineage: Lineage) -> str | None:
        """The generation's own adapter, once each promotion down to it has been shown."""
        terms = self.terms
        for sequence, signed in self._records.items():
            if any(d.key == signed.key and sequence >= d.since for d in terms.distrusted):
                raise Fault(f"event {sequence} is signed by a key that is distrusted from then on")
        if (lineage.founder, lineage.base.model) != (self._records[1].key, terms.model):
            raise Fault("the lineage names another founder or base model than the grant does")
        if not lineage.generations or lineage.generations[-1].number != lineage.generation:
            raise Fault("the lineage does not lead to its generation")

        line = dict(self._line(lineage.run))
        weights = terms.ancestor.adapter if terms.ancestor else ""
        base = None if terms.ancestor else ""  # An ancestor's is not in this log.
        for generation in lineage.generations:
            if (own := _check_promotion(line, generation, weights, base)) and generation.adapter:
                weights, base = own, line[generation.adapter.sequence].event.adapter_trained.merged
        return own or None

    def _line(self, run: str) -> Iterator[tuple[int, _Signed]]:
        """The records of a run, and those that it inherits."""
        last = next(reversed(self._records))
        for sequence, signed in reversed(self._records.items()):
            if signed.event.run == run and sequence <= last:
                yield sequence, signed
                if signed.event.HasField("run_forked"):
                    run, last = signed.event.run_forked.parent, signed.event.run_forked.at


def _check_promotion(
    line: dict[int, _Signed], generation: GenerationLineage, parent: str, base: str | None
) -> str:
    number = generation.number

    def shown(sequence: int | None, kind: str) -> Event:
        event = line[sequence].event if sequence in line else Event()
        # An answer is tied to its generation by the id of the change.
        if event.WhichOneof("payload") != kind or (
            event.generation != number and kind != "change_approved"
        ):
            raise Fault(f"generation {number} has no signed {kind} in this run")
        return event

    promoted = shown(generation.promoted_at, "generation_promoted").generation_promoted
    for sequence, (event, _, _) in line.items():
        undoes = (
            event.HasField("generation_rolled_back") and event.generation_rolled_back.to < number
        )
        if undoes and sequence > (generation.promoted_at or 0):
            raise Fault(f"event {sequence} rolls generation {number} back")
    dataset, adapter, consent = generation.dataset, generation.adapter, generation.consent
    if not promoted.adapter and adapter is None:
        return ""
    if dataset is None or adapter is None or consent is None:
        raise Fault(
            f"the lineage leaves out the dataset, adapter or consent of generation {number}"
        )

    built = shown(dataset.sequence, "dataset_built").dataset_built.dataset
    trained = shown(adapter.sequence, "adapter_trained").adapter_trained.adapter
    if not (built == dataset.digest == promoted.dataset):
        raise Fault(f"the lineage names another dataset than generation {number} was promoted with")
    if not (trained == adapter.digest == promoted.adapter):
        raise Fault(f"the lineage names another adapter than generation {number} was promoted with")
    request = shown(consent.requested_at, "change_requested").change_requested
    if (request.change, request.before, request.subject) != (promoted.change, parent, trained):
        raise Fault(f"generation {number} was not put forward with this adapter and this parent")

    def require(claim: Consent, asked: ChangeRequested) -> None:
        if claim.answer == "standing_grant":
            used = shown(claim.sequence, "standing_grant_used").standing_grant_used
            grants = covering(line[claim.sequence or 0].terms.standing, asked)
            holds = used.change == asked.change and bool(grants) and grants == claim.grants
        else:
            approval = shown(claim.sequence, "change_approved").change_approved
            _, key, terms = line[claim.sequence or 0]
            holds = (approval.change, approval.subject) == (asked.change, asked.subject)
            holds &= claim.key == key == terms.approvers.get(claim.approver or "")
        if not holds:
            raise Fault(
                f"event {claim.sequence} does not approve generation {number} as is claimed"
            )

    require(consent, request)
    if merge := generation.merge:
        asked = shown(merge.requested_at, "change_requested").change_requested
        if (list(asked.aspects), asked.subject) != (["base"], parent):
            raise Fault(f"event {merge.requested_at} does not ask to merge this parent")
        require(merge, asked)
    elif base is not None and line[adapter.sequence].event.adapter_trained.merged != base:
        raise Fault(f"the lineage leaves out the consent to the new base of generation {number}")
    return trained
