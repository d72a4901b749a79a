"""A run as users see it: the document that `status`, `run`, `resume` and `replay` print."""

import json
import math
from collections import defaultdict
from typing import Literal

from pydantic import BaseModel, ConfigDict

from massloop.core.changes import covering
from massloop.core.decide import affordable
from massloop.core.documents import digest_of
from massloop.core.events import enum_word
from massloop.core.judge_record import JudgeRecord, JudgeStanding
from massloop.core.mandate import Mandate
from massloop.core.names import served_name
from massloop.core.settings import Settings
from massloop.core.state import SHARED, Generation, Run, State
from massloop.v1 import events_pb2 as events
from massloop.v1.work_pb2 import Damage

Standing = Literal["running", "paused", "waiting", "failed", "completed", "cancelled", "revoked"]


class View(BaseModel):
    """Fields that a later server adds are ignored."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Usage(View):
    episodes: int
    verdicts: int
    proposals: int
    input_tokens: int
    output_tokens: int


class Score(View):
    """One sealed measure, over the tasks of a split that it has scored."""

    mean: float
    count: int


class Measurement(View):
    """Bare episodes of one split's tasks, by a generation's own weights."""

    tasks: int
    finished: int
    disqualified: int
    errors: int
    """Tasks whose measure gave no reward. Like the disqualified, they are in no mean."""
    scores: dict[str, Score]


class Training(View):
    step: int
    steps: int
    loss: float
    validation_loss: float | None


class JudgeStatus(View):
    """The judge on pairs of an episode and a damaged copy. A tie counts as half right."""

    generation: int
    """The cycle that these pairs were judged in."""
    pairs: int
    accuracy: float
    low: float
    high: float
    """A 95% interval."""
    by_damage: dict[str, Score]
    position_bias: float | None
    """The probability given to whichever episode is shown first, less a half."""
    standing: JudgeStanding


class GenerationStatus(View):
    number: int
    status: Literal[
        "base",
        "searching",
        "collecting",
        "training",
        "measuring",
        "waiting",
        "promoted",
        "searched",
        "rejected",
        "rolled_back",
        "abandoned",
    ]
    parent: int | None
    diverged: bool
    """Whether the loop rated it above its parent while a holdout measure fell."""
    parent_adapter_digest: str | None
    """The adapter that played, judged and proposed in the cycle that made this generation."""
    dataset_digest: str | None
    adapter_digest: str | None
    rank: int
    tasks: int
    tasks_searched: int
    tasks_collected: int
    tasks_finished: int
    episodes_chosen: int
    workflows: dict[str, str]
    """Each task's incumbent, once its search has closed."""
    stages: dict[str, float]
    """For a search in stages: the incumbent's score after each, in their order."""
    judge: JudgeStatus | None
    judge_heeded: bool
    """False if its verdicts carried no weight, because it had been at chance."""
    merged_base: str | None
    """The base that its adapter sits on, if that is not the mandate's model."""
    training: Training | None
    measurements: dict[str, Measurement]
    """By split."""


class RunStatus(View):
    run: str
    mandate: str
    name: str
    goal: str
    """loop, episode, trial, comparison or measurement."""
    status: Standing
    stop_reason: str
    """Empty while the run can still move."""
    detail: str
    """Why it stopped, or what it is waiting out."""
    derived_mandate: bool
    inherits: dict[str, int]
    """For a fork: each run that it descends from, and the last event that it has of it."""
    serving: int
    """The generation that is in service."""
    served_as: str
    """The model name under which that generation answers."""
    judge: JudgeStatus | None
    """From the latest cycle that has tested it."""
    set_aside: dict[str, str]
    """Work that kept killing its replica, and the cause."""
    changes_waiting: list[str]
    events: int
    state_digest: str
    started_ms: int
    seconds: float
    usage: Usage
    generations: list[GenerationStatus]
    settings: Settings


class MandateStatus(View):
    mandate: str
    status: Literal["active", "suspended", "revoked"]
    founder: str
    """The key that signed the grant, which an auditor must trust."""
    granted_ms: int
    events: int
    root: str
    """The Merkle root of its events."""
    last_act: int
    tokens_spent: int
    runs: list[str]
    erased: list[str]
    terms: Mandate


def mandate_status(state: State) -> MandateStatus:
    return MandateStatus(
        mandate=state.id,
        status="revoked" if state.revocation else "suspended" if state.suspended else "active",
        founder=state.founder,
        granted_ms=state.granted_ms,
        events=state.sequence,
        root=state.tree.root().hex(),
        last_act=state.last_act,
        tokens_spent=state.tokens_spent,
        runs=list(state.runs),
        erased=sorted(state.erased),
        terms=state.terms,
    )


def status_of(state: State, run: Run) -> RunStatus:
    generations = [generation_status(run, generation) for generation in run.generations]
    standing, reason, detail = standing_of(run)
    return RunStatus(
        run=run.id,
        mandate=state.id,
        name=run.settings.name,
        goal=_goal(run),
        status=standing,
        stop_reason=reason,
        detail=detail,
        derived_mandate=run.mandate.derived,
        inherits=dict(run.inherits),
        serving=run.serving,
        served_as=served_name(run.settings.model, run.generations[run.serving].weights.adapter),
        judge=judge_status(run),
        set_aside=run.set_aside,
        changes_waiting=[
            name
            for name, change in run.waiting.items()
            if not covering(run.mandate.standing, change.request)
        ],
        events=state.sequence,
        state_digest=state_digest(run),
        started_ms=run.started_ms,
        seconds=run.running_ms / 1000,
        usage=Usage(
            episodes=run.finished["episode"],
            verdicts=run.finished["verdict"],
            proposals=run.finished["proposal"],
            input_tokens=run.tokens.input + run.late.input,
            output_tokens=run.tokens.output + run.late.output,
        ),
        generations=generations,
        settings=run.settings,
    )


def _goal(run: Run) -> str:
    if run.study:
        return "measurement" if run.study.subject else "comparison"
    return enum_word(events.Goal, run.goal)


def state_digest(run: Run) -> str:
    """Covers the accepted events and what the fold made of them, as docs/events.md sets out."""
    made = [
        [
            generation.fate,
            generation.dataset.dataset if generation.dataset else "",
            generation.trained.adapter if generation.trained else "",
            {
                name: [
                    track.incumbent.workflow,
                    list(track.chosen.train) if track.chosen else [],
                    list(track.chosen.validation) if track.chosen else [],
                ]
                for name, track in generation.tracks.items()
            },
        ]
        for generation in run.generations
    ]
    waiting = sorted(each.work.id for each in run.unassigned())
    summary = [run.chain, run.tokens.input, run.tokens.output, waiting, sorted(run.running), made]
    return digest_of(json.dumps(summary, sort_keys=True, separators=(",", ":")).encode())


def standing_of(run: Run) -> tuple[Standing, str, str]:
    """Its status, why it cannot move, and that in words."""
    if run.state.revocation:
        return "revoked", "revoked", "its mandate has been revoked, for good"
    if run.completed:
        return "completed", "completed", ""
    if run.cancelled:
        return "cancelled", "cancelled", "an operator cancelled it, for good"
    if run.state.suspended:
        return "waiting", "suspended", "its mandate is suspended until the principal resumes it"
    if run.stop:
        reason = enum_word(events.StopReason, run.stop.reason)
        limits = ("token_budget", "time_budget", "mandate_limit", "mandate_expired")
        return "waiting" if reason in limits else "failed", reason, run.stop.detail
    if run.paused:
        return "paused", "", ""
    if run.blocked:
        return "waiting", "approval", f"changes that wait for an approver: {len(run.waiting)}"
    outages = (streak.detail for streak in run.streaks.values() if streak.outages)
    return "running", "", next(outages, "") or _training_waits(run) or _held_up(run)


def _training_waits(run: Run) -> str:
    latest = run.generations[-1]
    return (
        latest.progress.waiting if latest.progress and not (latest.trained or latest.fate) else ""
    )


def _held_up(run: Run) -> str:
    """A run that was killed keeps its reservations until it is resumed."""
    heads = [next(iter(queue.values())) for queue in run.queued.values() if queue]
    holders = ", ".join(other.id for other in run.state.runs.values() if other.reserved)
    starved = heads and not run.running and not any(affordable(run, head) for head in heads)
    if not (holders and starved and run.mandate.limits.tokens):
        return ""
    return f"the mandate's last tokens are reserved by run {holders}; resume that if it has died"


def generation_status(run: Run, generation: Generation) -> GenerationStatus:
    shared = generation.tracks.get(SHARED)
    tracks = [t for t in generation.tracks.values() if t.task.split == "train" and t is not shared]
    searches = [track.search for track in tracks if track.search]
    trained = generation.trained
    if generation.number == 0:
        status = "base"
    elif generation.fate:
        status = "searched" if generation.fate == "promoted" and not trained else generation.fate
    elif any(change.approved is None for change in generation.changes.values()):
        status = "waiting"
    elif generation.unfinished["train"] or not generation.episodes_chosen:
        status = "searching" if len(searches) < len(tracks) else "collecting"
    else:
        status = "measuring" if trained else "training"
    splits = {track.task.split for track in generation.tracks.values()} - {"train"}
    return GenerationStatus(
        number=generation.number,
        status=status,
        parent=generation.parent_number if generation.number else None,
        diverged=generation.diverged,
        parent_adapter_digest=generation.parent.adapter or None,
        dataset_digest=generation.dataset.dataset if generation.dataset else None,
        adapter_digest=trained.adapter if trained else None,
        rank=trained.rank if trained else 0,
        tasks=len(tracks),
        tasks_searched=len(searches),
        tasks_collected=sum(search.collect for search in searches),
        tasks_finished=sum(track.done for track in tracks),
        episodes_chosen=generation.episodes_chosen,
        workflows={search.task_id: search.workflow for search in searches if search.workflow},
        stages=shared.stages if shared else {},
        judge=_judge(generation.number, generation.judge),
        judge_heeded=generation.heeds_judge,
        merged_base=trained.merged or None if trained else None,
        training=_training(run, generation),
        measurements={split: _measurement(generation, split) for split in sorted(splits)},
    )


def judge_status(run: Run) -> JudgeStatus | None:
    tested = next((each for each in reversed(run.generations) if each.judge.pairs), None)
    return _judge(tested.number, tested.judge) if tested else None


def _judge(number: int, record: JudgeRecord) -> JudgeStatus | None:
    if not record.pairs:
        return None
    low, high = record.interval
    return JudgeStatus(
        generation=number,
        pairs=record.pairs.total(),
        accuracy=record.accuracy,
        low=low,
        high=high,
        by_damage={
            enum_word(Damage, kind): Score(mean=round(record.halves[kind] / 2 / n, 6), count=n)
            for kind, n in sorted(record.pairs.items())
        },
        position_bias=record.position_bias,
        standing=record.standing,
    )


def _training(run: Run, generation: Generation) -> Training | None:
    latest = generation.trained or generation.progress
    if latest is None:
        return None
    return Training(
        step=latest.step,
        steps=run.settings.training.steps,
        loss=latest.loss,
        validation_loss=latest.validation_loss if latest.HasField("validation_loss") else None,
    )


def _measurement(generation: Generation, split: str) -> Measurement:
    tracks = [track for track in generation.tracks.values() if track.task.split == split]
    inspections = [t.measured.inspection for t in tracks if t.measured and t.measured.inspection]
    values = defaultdict(list)
    for track in tracks:
        for name, value in track.scores.items():
            values[name].append(value)
    return Measurement(
        tasks=len(tracks),
        finished=sum(track.done for track in tracks),
        disqualified=sum(inspection.disqualified for inspection in inspections),
        errors=sum(bool(inspection.measure_error) for inspection in inspections),
        scores={
            name: Score(
                mean=round(math.fsum(value / len(found) for value in found), 6), count=len(found)
            )
            for name, found in sorted(values.items())
        },
    )
