"""How far a run has come, and what the rest is likely to take."""

import math
from collections import Counter

from massloop.domain.workload import Activity, Size, duration, total
from massloop.state import budget, outlook
from massloop.state.run import Run
from massloop.state.work import ROLE_FOR
from massloop.views.documents import Progress


def progress_of(run: Run) -> Progress:
    done = sum(run.finished[kind] for kind in ROLE_FOR)
    spent, cost = run.tokens_spent, budget.cost_of(run.settings, run.by_model)
    if run.completed:
        return Progress(done=done, total=done, seconds_left=0, tokens=spent, cost=cost)
    if (work := _work_left(run)) is None:
        return Progress(done=done)
    if not done or (sizes := outlook.sizes_seen(run)) is None:
        return Progress(done=done, total=done + work.total())
    rest = total(run.settings, work, sizes)
    # The first results bear the time that it took to start.
    timed = done >= min(2 * run.settings.executors.slots, work.total() / 4)
    seconds = _pace(run, sizes) * duration(run.settings, work, sizes) + _training(run)
    return Progress(
        done=done,
        total=done + work.total(),
        seconds_left=round(seconds) if timed else None,
        tokens=round(spent + rest.tokens),
        cost=None if cost is None else cost + rest.cost,
    )


def _work_left(run: Run) -> Counter[Activity] | None:
    if run.study:
        return _study_left(run)
    if not run.generations[-1].expected or run.last_cycle == math.inf:
        return None
    work, later = outlook.work_left(run), _later_cycles(run)
    return work + Counter({name: n * later for name, n in outlook.work_of_a_cycle(run).items()})


def _study_left(run: Run) -> Counter[Activity] | None:
    """Its episodes. Whether it needs verdicts shows only as they come."""
    assert run.study
    base = run.generations[0]
    episodes = len(base.held) * len(run.study.arms) * run.study.repeats
    return Counter({"baseline": max(episodes - base.done["baseline"], 0)}) if episodes else None


def _later_cycles(run: Run) -> int:
    return 0 if run.reserve_reached else max(int(run.last_cycle) - run.cycles, 0)


def _pace(run: Run, sizes: dict[Activity, Size]) -> float:
    """Seconds for a unit of `duration`. A fork has timed only its own work."""
    done = Counter({activity: used.count for activity, used in run.used.items()})
    own = min(sum(run.finished[kind] for kind in ROLE_FOR) / done.total(), 1)
    seen = sizes | {activity: used.mean for activity, used in run.used.items()}
    return (run.running_ms - run.training_ms) / 1000 / (own * duration(run.settings, done, seen))


def _training(run: Run) -> float:
    steps, latest = run.settings.training.steps, run.generations[-1]
    if run.study or not run.settings.training.enabled:
        return 0
    in_hand = not (latest.outcome or latest.trained)
    step = latest.progress.step if in_hand and latest.progress else 0
    timed = steps * run.finished["training"] + step
    left = steps * (_later_cycles(run) + in_hand) - step
    return run.training_ms / 1000 * left / timed if timed else 0
