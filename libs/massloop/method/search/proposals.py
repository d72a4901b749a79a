"""The way from a proposal to a workflow that may be executed, and then adopted.

The optimizer only proposes. The authority classifies, and the mandate says who decides.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from massloop.domain.documents import clip
from massloop.method.consent import consent
from massloop.method.steps import Asks
from massloop.method.task_cycle import TaskCycle
from massloop.state.task_state import SHARED
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import work_pb2 as work
from massloop.v1.results_pb2 import WorkflowProposed
from massloop.v1.work_pb2 import Design, Feedback, ProposalWork, ReviewWork, Variation, Work

MAX_HISTORY = 32
"""How many trials the optimizer is told of."""
MAX_LESSONS = 6
_MAX_PROBLEM = 500
"""Characters. A round's decision, and later proposals' work, repeat many in one event."""


@dataclass(frozen=True)
class Admission:
    refusal: Feedback | None = None
    """Set if the workflow is not to be executed."""
    cleared: bool = False
    """Whether it may be adopted with no further consent."""


def propose(
    cycle: TaskCycle,
    label: str,
    iteration: int,
    parent: str,
    *,
    design: Design | None = None,
    variation: Variation | None = None,
) -> Asks[WorkflowProposed]:
    """The optimizer's change to the workflow `parent`. By default the model chooses it."""
    proposed = cycle.result(label, WorkflowProposed)
    if proposed is None:
        track = cycle.track
        request = ProposalWork(
            incumbent=parent,
            last=next((trial.workflow for trial in reversed(track.history) if trial.episode), ""),
            history=most_informative(track.history, MAX_HISTORY),
            lessons=track.lessons,
            iteration=iteration,
            design=design,
            variation=variation,
        )
        yield cycle.ask(label, Work(weights=cycle.weights("optimizer"), proposal=request))
    return proposed


def most_informative(trials: Sequence[Feedback], most: int) -> list[Feedback]:
    """At most `most`, in order: up to half of them the latest wins, the rest the latest of all."""
    latest = range(len(trials) - 1, -1, -1)
    wins = [place for place in latest if trials[place].result == work.TRIAL_RESULT_WON]
    places = list(dict.fromkeys([*wins[: most // 2], *latest]))[:most]
    return [trials[place] for place in sorted(places)]


def executed(cycle: TaskCycle) -> set[str]:
    """The digests of the workflows that earlier rounds have executed."""
    return {trial.workflow for trial in cycle.track.history if trial.episode_id}


def admit(
    cycle: TaskCycle, label: str, before: str, proposed: WorkflowProposed, tried: Container[str]
) -> Asks[Admission]:
    """Whether the proposal called `label` may be executed, as a change to the cleared `before`."""
    if not proposed.workflow:
        problem = clip(proposed.problem, _MAX_PROBLEM)
        return Admission(Feedback(result=work.TRIAL_RESULT_INVALID, problem=problem))
    if proposed.workflow in tried:
        return Admission(Feedback(result=work.TRIAL_RESULT_DUPLICATE, workflow=proposed.workflow))
    # A request that is on record gets its answer, even if an amendment has since moved the gate.
    later = (
        cycle.run.mandate.gate == "before_adoption" and cycle.id(label) not in cycle.track.changes
    )
    return (yield from _review(cycle, label, "review", before, proposed.workflow, later, ()))


def clear(
    cycle: TaskCycle,
    label: str,
    before: str,
    workflow: str,
    episodes: Sequence[str],
    *,
    reviewed: bool = False,
) -> Asks[Admission]:
    """Whether a workflow that was admitted, but not cleared, may replace the incumbent `before`.

    `episodes` are the work ids of the one that speaks for it, and of the incumbent's.
    `reviewed` says that it was admitted against that same incumbent, so its class is known.
    """
    return _review(
        cycle, label, "review" if reviewed else "adoption", before, workflow, False, episodes
    )


def _review(
    cycle: TaskCycle,
    label: str,
    step: str,
    before: str,
    workflow: str,
    ask_later: bool,
    episodes: Sequence[str],
) -> Asks[Admission]:
    classified = cycle.result(f"{label}-{step}", governance.ChangeClassified)
    if classified is None:
        review = ReviewWork(
            proposal=cycle.id(label),
            before=before,
            after=workflow,
            max_agents=cycle.settings.search.max_agents,
            tools=cycle.settings.episode.tools,
        )
        yield cycle.ask(f"{label}-{step}", Work(review=review))
        return None
    aspects, summary = list(classified.aspects), clip(classified.summary, _MAX_PROBLEM)
    within = classified.change_class == governance.CHANGE_CLASS_WITHIN_MANDATE
    if not within and classified.change_class != governance.CHANGE_CLASS_SCOPE_AFFECTING:
        refused = work.TRIAL_RESULT_REFUSED
        return Admission(Feedback(result=refused, workflow=workflow, problem=summary))
    if displaced := _displaced(cycle):
        aspects = sorted({*aspects, "contract_change", "reading", "team", "tools"})
        summary = f"replaces the workflows of {displaced} tasks that have their own; {summary}"
    elif within:
        return Admission(cleared=True)
    if ask_later:
        return Admission()

    request = governance.ChangeRequested(
        task_id=cycle.track.id,
        origin=cycle.id(label),
        before=before,
        subject=workflow,
        aspects=aspects,
        agents=classified.agents,
        summary=summary,
        episodes=filter(None, episodes),
    )
    change = yield from consent(cycle.run, cycle.track.changes, request)
    if change is None:
        return None
    if change.approved:
        return Admission(cleared=True)
    rejected, reason = work.TRIAL_RESULT_REJECTED, clip(change.reason, _MAX_PROBLEM)
    return Admission(Feedback(result=rejected, workflow=workflow, problem=reason))


def _displaced(cycle: TaskCycle) -> int:
    """How many tasks would lose, to a shared search, a workflow that no review has compared.

    Anything may differ from those, so its first workflow needs consent for everything.
    """
    shared = cycle.track
    if shared.id != SHARED or shared.incumbent.workflow:
        return 0
    compared = ("", shared.first_workflow)
    return sum(
        track.first_workflow not in compared for track in cycle.generation.task_states.values()
    )
