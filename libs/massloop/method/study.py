"""What a study asks for on one task, and the labels under which its results are kept."""

from collections.abc import Iterator

from massloop.domain.documents import derive_seed
from massloop.domain.settings import Settings
from massloop.domain.study import Arm, Study
from massloop.method.task_cycle import TaskCycle
from massloop.state.events import SetAside, parsed
from massloop.state.run import Run, State
from massloop.state.steps import Step
from massloop.state.task_state import Rollout, TaskState
from massloop.v1.work_pb2 import Weights, Work


def allowed_study(state: State, study_json: str) -> Study:
    """A written mandate lets a study use only the weights that it has made, and no workflow."""
    study = parsed(Study, study_json)
    if study.subject and study.subject not in state.runs:
        raise SetAside("the run to measure has not started")
    made = {
        generation.weights.adapter
        for run in state.runs.values()
        for generation in run.generations
        if generation.outcome == "promoted"
    }
    for arm in () if state.terms.derived else study.arms:
        if arm.workflow or (arm.adapter and arm.adapter not in made):
            raise SetAside(f"the mandate does not cover the arm {arm.name!r}")
    return study


def episode_label(arm: int, repeat: int) -> str:
    return f"arm-{arm}-{repeat}"


def panel_labels(settings: Settings, episode: str) -> dict[str, int]:
    """Each verdict's label, and who gives it. With no panel, 0 is the run's own evaluator."""
    panelists = range(1, len(settings.measure.panel) + 1) or (0,)
    seeds = range(1, settings.measure.seeds + 1)
    return {f"{episode}-panel-{who}-{seed}": who for who in panelists for seed in seeds}


def own_label(episode: str, judge: int) -> str:
    """The verdict that the loop's judge gives with the weights of arm `judge`."""
    return f"{episode}-own-{judge}"


def stands_first(task: str, episode: str) -> bool:
    """Whether an arm's episode is A in its verdicts against the baseline's."""
    return derive_seed(0, task, episode) % 2 == 0


def borrow(run: Run, study: Study, tracks: list[TaskState]) -> None:
    """The measured run's own episodes of a test task serve as each generation's first repeat."""
    subject = run.state.runs.get(study.subject)
    # What a fork inherits may have been played with another budget or other tools.
    if subject is None or any(
        run.state.runs[name].settings.episode != run.settings.episode
        or run.state.runs[name].settings.sandbox != subject.settings.sandbox
        or run.state.runs[name].settings.model != subject.settings.model
        for name, _ in subject.inherits
    ):
        return
    for number, arm in enumerate(study.arms):
        made = subject.generations[arm.generation :]
        measured = {t.task: t.measured for t in made[0].task_states.values()} if made else {}
        for track in tracks:
            if (played := measured.get(track.task)) and played.inspection:
                name = f"g0/{track.id}/{episode_label(number, 1)}"
                track.results[name] = played.episode
                track.results[f"{name}-inspection"] = played.inspection


def study_steps(cycle: TaskCycle, study: Study) -> Iterator[Step]:
    """Arms take turns in the queue and share each seed, so that load and luck fall on all alike."""
    for repeat in range(1, study.repeats + 1):
        seed, played = derive_seed(cycle.settings.seed, cycle.id(f"repeat-{repeat}")), []
        for number, arm in enumerate(study.arms):
            label, weights = episode_label(number, repeat), _weights(cycle, study, arm)
            asked = Work(seed=seed, weights=weights)
            asked.episode.workflow, asked.episode.single = arm.workflow or "", arm.single
            played.append((yield from cycle.perform(label, asked, inspect=True)))
        for number, ours in enumerate(played[1:], 1):
            if study.judged and ours and played[0] and not (ours.set_aside or played[0].set_aside):
                yield from _verdicts(cycle, study, number, repeat, ours, played[0])


def _verdicts(
    cycle: TaskCycle, study: Study, arm: int, repeat: int, ours: Rollout, baseline: Rollout
) -> Iterator[Step]:
    episode = episode_label(arm, repeat)
    a, b = (ours, baseline) if stands_first(cycle.task.task, episode) else (baseline, ours)
    for label, who in panel_labels(cycle.settings, episode).items():
        judge = Work(panelist=who, weights=None if who else cycle.weights("evaluator"))
        yield from cycle.judge(label, a, b, judge)
    if study.subject and arm == len(study.arms) - 1:
        for number, each in enumerate(study.arms):
            weights = None if cycle.settings.roles.evaluator else _own(each)
            yield from cycle.judge(own_label(episode, number), a, b, Work(weights=weights))


def _own(arm: Arm) -> Weights:
    return Weights(generation=arm.generation, adapter=arm.adapter or "")


def _weights(cycle: TaskCycle, study: Study, arm: Arm) -> Weights | None:
    """In a comparison, `roles.executor` does the work of an arm with no weights of its own."""
    own = arm.adapter or study.subject or (arm.run and not arm.workflow)
    return _own(arm) if own else cycle.weights("executor")
