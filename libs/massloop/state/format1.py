"""Format 1, which 0.1.0 wrote, converted as it is read. Its signed bytes are never rewritten.

That format left three things to be worked out by running the method: fields that an event now
carries, the decisions that were not recorded (a cycle or a measurement opens, a task is finished,
only approvals are left), and which of an overtaken controller's records were rejected. Each is
inferred here from the facts, with what 0.1.0's ids and settings meant. Nothing here may change.
"""

from collections.abc import Iterator

from massloop.domain.documents import derive_seed
from massloop.state import budget, cycles, decisions
from massloop.state.events import LaterRelease, Rejected
from massloop.state.generation import Generation
from massloop.state.run import Run, State
from massloop.state.task_state import SHARED, Rollout, TaskState
from massloop.state.work import kind_of, work_id
from massloop.v1 import events_pb2 as events
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as works
from massloop.v1.events_pb2 import Event, TaskFinished
from massloop.v1.work_pb2 import Work

METHOD = "0.1.0"
_BUILT_IN = ("incumbent", "pooled", "staged")
_LESSONS = 6
_DECIDED = frozenset(
    {"work_assigned", "incumbent_chosen", "search_closed", "generation_promoted"}
    | {"change_requested", "standing_grant_used", "divergence_detected", "cycle_abandoned"}
)
_LATER = frozenset(
    {"cycle_opened", "measurement_opened", "task_finished", "approval_awaited"}
    | {"holdout_drawn", "generation_rejected", "judge_tested", "reserve_reached", "rows_selected"}
)


# The fields that an event lacks.


def convert(state: State, event: Event, kind: str) -> None:
    """Fill in a controller's event."""
    if state.format > 1:
        raise Rejected("a controller of an earlier release wrote it")
    if kind in _LATER or event.method:
        raise Rejected("format 1 has no such event")
    if kind == "run_started" and event.run_started.rules != 1:
        raise LaterRelease
    # These two name an event that an operator chose, which need not exist.
    event.seen = 0 if kind in ("run_forked", "ancestor_revoked") else event.cause
    run = state.runs.get(event.run)
    if run is None or kind not in _DECIDED or event.generation >= len(run.generations):
        return
    event.method, generation = METHOD, run.generations[event.generation]
    if kind == "work_assigned":
        _fill_in_work(run, generation, event.work_assigned)
    elif kind == "incumbent_chosen" and (
        task := generation.open_task(event.incumbent_chosen.task_id)
    ):
        event.incumbent_chosen.reusable.extend(
            _reusable(run, generation, task, event.incumbent_chosen)
        )


def _fill_in_work(run: Run, generation: Generation, assigned: events.WorkAssigned) -> None:
    work, settings = assigned.work, run.settings
    kind = kind_of(work)
    if kind in ("dataset", "training", "trial"):
        work.purpose = works.PURPOSE_CHECK if kind == "trial" else works.PURPOSE_TRAINING
        return
    work.scope = work.id.partition("/")[2].partition("/")[0]
    task = generation.held.get(work.scope)
    if not generation.number or (task and task.task.split != "train"):
        work.purpose = works.PURPOSE_MEASUREMENT
    else:
        work.purpose = works.PURPOSE_COLLECTION if task and task.search else works.PURPOSE_SEARCH
    output = 0
    if kind == "episode":
        output = settings.episode.max_tokens
    elif kind == "verdict":
        output = settings.judge.max_tokens * (2 if settings.judge.both_orders else 1)
    elif kind == "proposal":
        output = settings.search.max_tokens
    elif kind == "review":
        work.review.proposal = work.id.rpartition("-")[0]
    assigned.reserved = output and output + run.input_by_kind[kind] // (run.finished[kind] or 1)


def _reusable(
    run: Run, generation: Generation, task: TaskState, chosen: events.IncumbentChosen
) -> tuple[str, ...]:
    """The incumbent's episode, unless that is the one that won it its place."""
    strategy = (generation.search or run.settings.search).strategy
    if task.id == SHARED or not (strategy in _BUILT_IN or SHARED in generation.held):
        return ()
    if chosen.episode == task.incumbent.episode:
        return task.reusable
    won = any(t.result == works.TRIAL_RESULT_WON and not t.again for t in chosen.trials)
    return () if won else (chosen.episode,)


# The records that were overtaken.


def refuse_stale(run: Run, event: Event, kind: str) -> None:
    """Those that today's rules know by their position, which format 1 did not record."""
    if kind == "run_stopped":
        if not _stop_was_due(run, event):
            raise Rejected(decisions.OUTDATED)
        if event.run_stopped.reason in (events.STOP_REASON_COMPLETED, events.STOP_REASON_NO_DATA):
            _finish_the_rest(run, event.run_stopped.reason == events.STOP_REASON_COMPLETED)
    if not event.method:
        return
    generation, work = run.generations[event.generation], event.work_assigned.work
    if not generation.outcome and run.may_act(event.time_ms):
        if (
            work.scope == SHARED
            and SHARED not in generation.held
            and generation.unfinished["train"]
        ):
            cycles.open_shared_search(run, generation)  # Only now does a plug-in show that it is.
        if work.HasField("dataset") or kind == "cycle_abandoned":
            _finish_the_rest(run, everything=False)
    if kind == "work_assigned":
        stale = _is_unwanted(run, generation, work)
    elif kind == "cycle_abandoned":
        endless = run.settings.generations is None and run.barren < 2
        stale = not (endless or generation.tasks != run.mandate.tasks)
    else:
        stale = _gate_has_moved(run, generation, event, kind)
    if stale:
        raise Rejected(decisions.OUTDATED)


def _stop_was_due(run: Run, event: Event) -> bool:
    reason, mandate, latest = event.run_stopped.reason, run.mandate, run.generations[-1]
    if budget.failure(run) or reason == events.STOP_REASON_FAILURES:
        return bool(budget.failure(run)) and reason == events.STOP_REASON_FAILURES
    if run.running or not run.active or event.cause < run.switched:
        return False
    if event.cause == run.state.sequence:
        return True
    expired, untried = mandate.expired_at(event.time_ms), cycles.unproven_checks(run)
    match reason:
        case events.STOP_REASON_COMPLETED:
            return bool(latest.outcome) and not (untried and not run.one_episode)
        case events.STOP_REASON_NO_DATA:
            return not latest.outcome and latest.tasks == mandate.tasks
        case events.STOP_REASON_ADAPTER_UNCHANGED:
            return not latest.outcome
        case events.STOP_REASON_SEALED_CHECK:
            return bool(untried) and all(task.sealed in run.tried for task in untried)
        case events.STOP_REASON_MANDATE_EXPIRED:
            return expired and not _is_over(run)
        case events.STOP_REASON_MANDATE_LIMIT if "no longer allows" in event.run_stopped.detail:
            return run.forbidden and not expired and not _is_over(run)
        case events.STOP_REASON_MANDATE_LIMIT:
            if not (mandate.limits.tokens or run.settings.generations is None):
                return False
            return not (expired or run.forbidden or _decision_is_due(run))
    return not (expired or run.forbidden or _is_over(run) or _decision_is_due(run))


def _is_over(run: Run) -> bool:
    return all(g.outcome and not (g.live and g.unfinished.total()) for g in run.generations)


def _decision_is_due(run: Run) -> bool:
    """As far as an answer or an amendment can have made one so."""
    latest = run.generations[-1]
    approved = any(c.approved and "weights" in c.request.aspects for c in latest.changes.values())
    return (approved and not latest.outcome) or run.has_covered_change


def _is_unwanted(run: Run, generation: Generation, work: Work) -> bool:
    """Work that an amendment has made needless, or that a moved gate holds back."""
    if work.purpose == works.PURPOSE_CHECK:
        return all(task.sealed != work.trial.sealed for task in cycles.unproven_checks(run))
    task = generation.open_task(work.scope)
    if task is None or not task.reviews or work.purpose != works.PURPOSE_SEARCH:
        return False
    held_back = _held_back(run, task)
    if work.HasField("review"):
        return work.id.endswith("-adoption") and work.review.after in held_back
    if work.HasField("episode"):
        again = (
            work.id.rpartition("/")[2].startswith("again-") and run.mandate.gate == "before_trial"
        )
        workflow = work.episode.workflow
        return workflow in held_back or (again and not task.is_cleared(workflow))
    episodes = (work.inspection.episode, work.verdict.pair.a, work.verdict.pair.b)
    asked = (task.asked[name].episode.workflow for name in episodes if name in task.asked)
    return not held_back.isdisjoint(asked)


def _held_back(run: Run, task: TaskState) -> set[str]:
    """The workflows of the open round that need consent before anything more is done with them."""
    closed = {trial.proposal_id for trial in task.history}
    return {
        work.review.after
        for name, work in task.asked.items()
        if name.endswith("-review")
        and work.review.proposal not in closed
        and work.review.after in task.reviews
        and not task.is_cleared(work.review.after)
        and run.mandate.gate == "before_trial"
    }


def _gate_has_moved(run: Run, generation: Generation, event: Event, kind: str) -> bool:
    task = generation.open_task(getattr(getattr(event, kind), "task_id", ""))
    if task is None or event.cause >= run.amended:
        return False
    held_back = _held_back(run, task)
    if kind == "change_requested":
        request = event.change_requested
        if request.episodes:
            return request.subject in held_back
        return run.mandate.gate == "before_adoption"
    asked = {change.request.subject for change in task.changes.values()}
    return kind == "incumbent_chosen" and bool(held_back - asked)


# The decisions that were not recorded.


def correct(run: Run, event: Event) -> None:
    """Before an event is applied. A decision shows that the run was not waiting after all."""
    if event.method and run.blocked:
        run.idle = False


def infer(run: Run, event: Event) -> None:
    """Apply what followed from an event."""
    if run.cancelled or run.state.revocation:
        return
    kind, held = event.WhichOneof("payload") or "", run.state.work
    generation = run.generations[min(event.generation, len(run.generations) - 1)]
    if kind == "mandate_amended" and not run.completed:
        cycles.call_off(
            run, lambda one: _is_unwanted(run, run.generations[one.generation], one.work)
        )
    elif kind == "adapter_trained" and event.adapter_trained.shift > 0:
        decisions.apply(run, generation.number, _measurement("holdout", "test", sealed_only=True))
    elif kind == "incumbent_chosen":
        generation.held[event.incumbent_chosen.task_id].notes_lost = True
    elif kind == "search_closed":
        _finish_if_done(run, generation, event.search_closed.task_id)
    elif held and held.work.id not in run.running:
        _finish_if_done(run, generation, held.work.scope)
    if run.generations[-1].outcome and _goes_on(run, kind):
        _go_on(run)
    if run.waiting:
        run.awaits_approval = not run.running and all(_wait_for_people(run))


def _goes_on(run: Run, kind: str) -> bool:
    if kind == "mandate_amended":
        return not run.completed
    return kind in (
        *("run_started", "run_forked", "run_resumed", "checks_tried", "generation_promoted"),
        *("cycle_abandoned", "change_rejected", "generation_rolled_back"),
    )


def _measurement(
    *splits: str, sealed_only: bool = False, borrows: bool = False
) -> events.MeasurementOpened:
    return events.MeasurementOpened(splits=splits, sealed_only=sealed_only, borrows=borrows)


def _go_on(run: Run) -> None:
    if not run.one_episode and cycles.unproven_checks(run):
        return
    if not run.generations[0].measuring:
        if run.one_episode:
            decisions.apply(run, 0, _measurement("train", "holdout", "test"))
        elif run.study:
            decisions.apply(run, 0, _measurement("test", borrows=cycles.can_borrow(run, run.study)))
        elif run.goal == events.GOAL_LOOP:
            decisions.apply(run, 0, _measurement("holdout", "test", sealed_only=True))
    if run.goal == events.GOAL_LOOP and run.cycles < run.last_cycle:
        parent, latest, search = (
            run.generations[run.serving],
            run.generations[-1],
            run.settings.search,
        )
        tested = parent if latest.unfinished["train"] else latest
        low, high = tested.judge.interval if tested.judge.pairs else (0, 1)
        heeds = low > 0.5 or (high >= 0.75 and tested.heeds_judge) or not run.settings.judge.tests
        opened = events.CycleOpened(
            parent=parent.number,
            carries=search.start == "incumbent" and parent.within_limits,
            heeds_judge=heeds,
            shared=search.strategy == "staged",
        )
        decisions.apply(run, latest.number + 1, opened)


def _finish_if_done(run: Run, generation: Generation, scope: str) -> None:
    if (task := generation.open_task(scope)) and not run.study:
        searched = generation.number and task.task.split == "train"
        if finished := (_collected if searched else _measured)(run, generation, task):
            _finish(run, generation, task, finished)


def _finish_the_rest(run: Run, everything: bool) -> None:
    """A study's tasks, and a plug-in's with nothing to rank, show only by what comes after."""
    for generation in filter(lambda one: one.live, run.generations):
        for task in list(generation.held.values()):
            if not task.done and (task.search or (everything and run.study)):
                _finish(run, generation, task, TaskFinished())


def _finish(run: Run, generation: Generation, task: TaskState, finished: TaskFinished) -> None:
    taught = [trial for trial in task.history if trial.proposal_id and trial.episode]
    finished.task_id = task.id
    finished.lessons.extend([*task.lessons, *taught][-_LESSONS:])
    decisions.apply(run, generation.number, finished)


def _rollout(
    generation: Generation, task: TaskState, label: str, inspected: bool
) -> Rollout | None:
    name = work_id(generation.number, task.id, label)
    if name not in task.results:
        return None
    rollout = task.rollout(name)
    lacks = inspected and task.task.sealed and not (rollout.inspection or rollout.skipped)
    return None if lacks else rollout


def _measured(run: Run, generation: Generation, task: TaskState) -> TaskFinished | None:
    ours = _rollout(generation, task, "episode" if run.one_episode else task.task.split, True)
    if ours is None:
        return None
    earlier = run.generations[generation.parent_number].task_states.get(task.id)
    theirs = earlier.measured if earlier and earlier.task == task.task else None
    if theirs is None or task.task.split != "holdout":
        return TaskFinished(measured=ours.id)
    opinion = _opinion(run, generation, task, ours, theirs)
    return TaskFinished(measured=ours.id, opinion=opinion) if opinion else None


def _opinion(
    run: Run, generation: Generation, task: TaskState, ours: Rollout, theirs: Rollout
) -> works.TrialResult.ValueType | None:
    def facts(one: Rollout) -> tuple[bool, bool, int]:
        met = one.episode.checks_passed * run.settings.judge.facts_first
        sound = not (one.disqualified or one.skipped)
        return sound, one.episode.outcome != results.OUTCOME_EMPTY, met

    if not facts(ours)[0]:
        return works.TRIAL_RESULT_SET_ASIDE if ours.skipped else works.TRIAL_RESULT_DISQUALIFIED
    won = facts(ours) > facts(theirs)
    if facts(ours) == facts(theirs):
        name = work_id(generation.number, task.id, "opinion")
        if not isinstance(verdict := task.results.get(name), results.VerdictReached):
            return None
        if verdict.winner == results.WINNER_TIE:
            return works.TRIAL_RESULT_TIED
        if verdict.winner not in (results.WINNER_A, results.WINNER_B):
            return works.TRIAL_RESULT_UNJUDGED
        won = (verdict.winner == results.WINNER_A) == (
            derive_seed(0, task.task.task, name) % 2 == 0
        )
    return works.TRIAL_RESULT_WON if won else works.TRIAL_RESULT_LOST


def _collected(run: Run, generation: Generation, task: TaskState) -> TaskFinished | None:
    if (search := task.search) is None:
        return None
    ranked = next(
        (r for r in reversed(task.results.values()) if isinstance(r, results.EpisodesRanked)), None
    )
    if ranked:
        to_test = True
    elif search.collect:
        settings = task.collection or run.settings.collection
        reuses = settings.reuse and search.against_bare != works.TRIAL_RESULT_LOST
        reused = [task.rollout(name) for name in task.reusable[: settings.episodes * reuses]]
        labels = (f"collect-{n + 1}" for n in reversed(range(settings.episodes - len(reused))))
        collected = (_rollout(generation, task, label, task.task.guarded) for label in labels)
        if not all(one and not one.fit for part in (reused, collected) for one in part):
            return None
        to_test = False
    else:
        to_test = (
            bool(search.workflow) and task.id != SHARED and task.rollout(task.incumbent.episode).fit
        )
    tests = (f"judge-test-{n + 1}" for n in range(run.settings.judge.tests * to_test))
    if any(work_id(generation.number, task.id, label) not in task.results for label in tests):
        return None
    return (
        TaskFinished(train=ranked.train, validation=ranked.validation) if ranked else TaskFinished()
    )


def _wait_for_people(run: Run) -> Iterator[bool]:
    """For each task that is not done, whether it can do nothing before an answer."""
    asking = {(change.generation, change.request.task_id) for change in run.waiting.values()}
    for generation in filter(lambda one: one.live and one.unfinished.total(), run.generations):
        shared = generation.held.get(SHARED)
        for task in generation.held.values():
            if task.done:
                continue
            skips = task is shared or run.settings.collection.against_bare == "skip"
            follows = shared not in (None, task) and shared and not shared.search
            held_up = (generation.number, task.id) in asking or (follows and generation.number)
            yield bool(held_up and (skips or _rollout(generation, task, "bare", task.task.guarded)))
