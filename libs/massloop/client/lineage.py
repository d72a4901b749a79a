"""Traces a generation back through its run's events."""

from massloop.client.history import Fact, RunIndex, ancestor_index, time_of
from massloop.client.source import Source
from massloop.governance.mandate import PRINCIPAL, GrantedTask
from massloop.state.events import enum_word
from massloop.state.generation import Generation
from massloop.state.tally import Score
from massloop.state.task_state import SHARED
from massloop.state.work import work_id
from massloop.v1.governance_pb2 import ChangeClass
from massloop.v1.results_pb2 import EpisodesRanked, Winner
from massloop.views.lineage import (
    ActLink,
    Base,
    Consent,
    EpisodeLink,
    GenerationLineage,
    Lineage,
    Made,
    Status,
    TaskLineage,
    VerdictLink,
    WorkflowLink,
)
from massloop.views.status import generation_status, mandate_status

_ANSWERS = {
    "change_approved": "approved",
    "change_rejected": "rejected",
    "standing_grant_used": "standing_grant",
}
_TURNS = ("run_started", "run_forked", "ancestor_revoked")


def lineage_of(source: Source, index: RunIndex, number: int) -> Lineage:
    chain = [index.generation(number)]
    while chain[0].number:
        chain.insert(0, index.generation(chain[0].parent_number))
    terms, start = index.run.mandate, ancestor_index(source, index)
    ancestor = lineage_of(source, *start) if start else None
    # An ancestor's revocation counts even before a controller has copied it into this log.
    revoked = bool(index.state.revocation or (ancestor and ancestor.status == "revoked"))
    base = next((made.trained.base for made in chain if made.trained), None)
    return Lineage(
        mandate=index.state.id,
        name=terms.name,
        founder=index.state.founder,
        mandate_status="revoked" if revoked else mandate_status(index.state).status,
        events=index.state.sequence,
        run=index.run.id,
        generation=number,
        status=_status(index, chain[-1], revoked),
        acts=[
            _act(fact)
            for fact in index.facts.values()
            if fact.event.emitter == PRINCIPAL or fact.type in _TURNS
        ],
        base=Base(
            model=terms.model, revision=terms.revision, digest=base, test=_test(index, chain[0])
        ),
        ancestor_mandate=terms.ancestor.mandate if terms.ancestor else None,
        ancestor=ancestor,
        generations=[_generation(index, generation, revoked) for generation in chain[1:]],
    )


def _status(index: RunIndex, generation: Generation, revoked: bool) -> Status:
    if revoked:
        return "revoked"
    if generation.outcome == "promoted":
        return "serving" if generation.number == index.run.serving else "superseded"
    return generation.outcome or "unfinished"


def _act(fact: Fact) -> ActLink:
    event, payload = fact.event, getattr(fact.event, fact.type)
    details = {
        "run_forked": f"from {event.run_forked.parent} at event {event.run_forked.at}",
        "generation_rolled_back": f"to generation {event.generation_rolled_back.to}",
        "artifact_erased": event.artifact_erased.digest,
    }
    return ActLink(
        sequence=fact.sequence,
        type=fact.type,
        time=time_of(event, "seconds"),
        run=event.run,
        by=fact.key if event.emitter == PRINCIPAL else getattr(payload, "operator", ""),
        detail=": ".join(filter(None, (details.get(fact.type), getattr(payload, "reason", "")))),
    )


def _generation(index: RunIndex, generation: Generation, revoked: bool) -> GenerationLineage:
    number = generation.number

    def only(kind: str) -> Fact | None:
        return next(iter(index.of(number, kind)), None)

    def made(fact: Fact, digest: str) -> Made:
        return Made(sequence=fact.sequence, run=fact.event.run, digest=digest)

    built, trained = only("dataset_built"), only("adapter_trained")
    diverged, promoted = only("divergence_detected"), only("generation_promoted")
    consents, labels = _consents(index, number, ""), index.labels(number)
    selected = only("rows_selected")
    dropped = set(selected.event.rows_selected.dropped if selected else ())
    return GenerationLineage(
        number=number,
        parent=generation.parent_number,
        status=_status(index, generation, revoked),
        tasks=[
            _task(index, number, task, labels.get(task.id), dropped=task.id in dropped)
            for task in generation.tasks
            if task.split == "train"
        ],
        dataset=made(built, built.event.dataset_built.dataset) if built else None,
        merge=consents.get(work_id(number, "", "merge")),
        adapter=made(trained, trained.event.adapter_trained.adapter) if trained else None,
        diverged_at=diverged.sequence if diverged else None,
        consent=consents.get(work_id(number, "", "training")),
        promoted_at=promoted.sequence if promoted else None,
        holdout=generation_status(index.run, generation).holdout,
        test=_test(index, generation),
    )


def _test(index: RunIndex, generation: Generation) -> dict[str, Score]:
    found = generation_status(index.run, generation).measurements.get("test")
    return found.scores if found and found.finished == found.tasks else {}


def _consents(index: RunIndex, number: int, task_id: str) -> dict[str, Consent]:
    """By the work that proposed the change. A fork asks again for what its parent had not got."""
    answers = {
        getattr(fact.event, kind).change: fact
        for kind in _ANSWERS
        for fact in index.of(number, kind, task_id)
    }
    consents = {}
    for fact in index.of(number, "change_requested", task_id):
        request = fact.event.change_requested
        answer = answers.get(request.change)
        people = {key: name for name, key in answer.terms.approvers.items()} if answer else {}
        person = answer.key if answer and answer.type != "standing_grant_used" else None
        consents[request.origin] = Consent(
            change=request.change,
            subject=request.subject,
            summary=request.summary,
            requested_at=fact.sequence,
            answer=_ANSWERS[answer.type] if answer else "none",
            sequence=answer.sequence if answer else None,
            approver=people.get(person or ""),
            key=person,
            grants=list(answer.event.standing_grant_used.grants) if answer else [],
        )
    return consents


def _task(
    index: RunIndex, number: int, task: GrantedTask, label: str | None, *, dropped: bool
) -> TaskLineage:
    consents = _consents(index, number, SHARED) | _consents(index, number, task.id)
    ranked = index.of(number, "episodes_ranked", task.id)
    ranking = ranked[0].event.episodes_ranked if ranked else EpisodesRanked()
    uses = dict.fromkeys(ranking.train, "train") | dict.fromkeys(ranking.validation, "validation")
    for fact in index.of(number, "task_finished", task.id):
        uses |= dict.fromkeys(fact.event.task_finished.train, "train")
        uses |= dict.fromkeys(filter(None, [fact.event.task_finished.rejected]), "rejected")
    if dropped:
        uses = {}
    for fact in index.of(number, "episode_inspected", task.id):
        if fact.event.episode_inspected.disqualified:
            uses[fact.work.inspection.episode] = "disqualified"
    return TaskLineage(
        task_id=task.id,
        task=task.task,
        changes=list(consents.values()),
        workflows=_workflows(index, number, task, consents),
        episodes=[
            EpisodeLink(
                sequence=fact.sequence,
                work=fact.event.attempt.work,
                trajectory=fact.event.episode_finished.trajectory,
                use=uses.get(fact.event.attempt.work, "unused"),
            )
            for fact in index.of(number, "episode_finished", task.id)
        ],
        label=label,
        verdicts=[_verdict(fact) for fact in index.of(number, "verdict_reached", task.id)],
        ranked_at=ranked[0].sequence if ranked else None,
    )


def _workflows(
    index: RunIndex, number: int, task: GrantedTask, consents: dict[str, Consent]
) -> list[WorkflowLink]:
    classes = {
        fact.work.review.proposal: fact.event.change_classified.change_class
        for task_id in (SHARED, task.id)
        for fact in index.of(number, "change_classified", task_id)
    }
    rounds = [
        *index.of(number, "incumbent_chosen", SHARED),
        *index.of(number, "incumbent_chosen", task.id),
    ]
    links, workflow, origins = [], "", dict[str, str]()
    for fact in rounds:
        chosen = fact.event.incumbent_chosen
        origins |= {
            trial.workflow: trial.proposal_id for trial in chosen.trials if trial.episode_id
        }
        if chosen.workflow in (workflow, ""):
            continue
        workflow, origin = chosen.workflow, origins.get(chosen.workflow, "")
        if not origin:
            origin = "mandate" if chosen.workflow == task.workflow else "parent"
        links.append(
            WorkflowLink(
                sequence=fact.sequence,
                digest=chosen.workflow,
                origin=origin,
                change_class=enum_word(ChangeClass, classes.get(origin, 0)) or None,
                change=consents[origin].change if origin in consents else None,
            )
        )
    return links


def _verdict(fact: Fact) -> VerdictLink:
    pair = fact.work.verdict.pair
    return VerdictLink(
        sequence=fact.sequence,
        work=fact.event.attempt.work,
        a=pair.a,
        b=pair.b,
        winner=enum_word(Winner, fact.event.verdict_reached.winner),
        digest=fact.event.verdict_reached.verdict,
    )
