"""The judge's test, which comes before any of a cycle's verdicts counts.

A pair is an episode and a damaged copy of it, or a mistake of the model's own. The episodes are
those of the *examiners*: a shared search, or else the cycle's first few tasks. Each of them waits
once it has a first workflow's episodes, so the pairs are the same in whatever order results come.
Other tasks go on until they need a verdict.

Its length bias is measured first, so that it is tested as it will be used.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from massloop.domain.settings import JudgeSettings, Settings
from massloop.governance.mandate import GrantedTask
from massloop.method.judging.calibration import calibrate
from massloop.method.judging.length_bias import LENGTH_LOOKS, length_bias
from massloop.method.judging.panel import (
    LOOKS,
    PANEL_PAIRS,
    PanelSelection,
    is_settled,
    ways_to_try,
)
from massloop.method.steps import WAIT, Asks, Step, exhaust
from massloop.method.task_cycle import TaskCycle
from massloop.method.unusable import stage_failed
from massloop.state.generation import Generation
from massloop.state.judge_record import JudgeRecord, note_ways
from massloop.state.run import Run
from massloop.state.task_state import SHARED, Rollout, TaskState
from massloop.v1.events_pb2 import JudgeTested
from massloop.v1.results_pb2 import WINNER_INVALID, Pair, VerdictReached
from massloop.v1.work_pb2 import DAMAGE_LENGTHENED, DAMAGE_MISTAKE, Damage, VerdictWork, Work

EXAMINERS = 8
_DAMAGES = [kind for kind in Damage.values()[1:] if kind not in (DAMAGE_MISTAKE, DAMAGE_LENGTHENED)]
_SAMPLE = "judge-sample"

_Subject = tuple[TaskState, Rollout]


class _Findings(NamedTuple):
    record: JudgeRecord
    selection: PanelSelection | None
    length_bias: float


def most_tests(settings: JudgeSettings, examiners: int) -> int:
    most = PANEL_PAIRS if ways_to_try(settings) else LOOKS[-1]
    lengthened = LENGTH_LOOKS[-1] * settings.length_control
    return settings.tests and lengthened + max(most, settings.tests * min(examiners, EXAMINERS))


def needs_judge(settings: Settings, tasks: Iterable[GrantedTask], shared: bool) -> bool:
    """A shared search does not, if each of its tasks has a score to go by."""
    labelled = all(task.labelled for task in tasks if task.split == "train")
    return not (shared and labelled and settings.signal == "auto")


def examiners(generation: Generation) -> list[TaskState]:
    """None, once the test is over."""
    if not generation.tests_judge:
        return []
    if shared := generation.held.get(SHARED):
        return [shared]
    return list(islice(generation.held.values(), EXAMINERS))


def is_part_of_test(work: Work) -> bool:
    return bool(work.verdict.damage) or work.id.endswith(f"/{_SAMPLE}")


def examines(cycle: TaskCycle) -> bool:
    return any(task is cycle.track for task in examiners(cycle.generation))


def verdicts_count(cycle: TaskCycle) -> Asks[bool]:
    """Whether they do in this cycle, once that is known."""
    if not cycle.generation.tests_judge:
        return cycle.generation.heeds_judge
    if examines(cycle) and not cycle.track.incumbent.workflow:
        # A strategy that needs a verdict in its first round would wait for its own end.
        own = TaskCycle(cycle.run, cycle.generation, cycle.track, cycle.open)
        yield from own.episode(_SAMPLE, own.track.first_workflow, own.weights("executor"), False)
        yield from examine(own)
    yield WAIT
    return None


def examine(cycle: TaskCycle) -> Iterator[Step]:
    """An examiner's share of the pairs that are due."""
    for step in exhaust(_test(cycle.run, cycle.generation))[0]:
        if isinstance(step, Work) and step.scope == cycle.track.id:
            yield step
    yield WAIT


def conclude_test(run: Run, generation: Generation) -> Iterator[Step]:
    """Only a judge that passes is heeded. One that cannot be tested stands as it did."""
    if (tested := exhaust(_test(run, generation))[1]) is None:
        return
    record, selection, bias = tested
    concluded = JudgeTested(heeds_judge=record.standing == "better_than_chance")
    if not record.pairs:
        concluded.heeds_judge = generation.heeds_judge or not run.settings.judge.tests
    elif selection and (panel := selection.chosen()).weights:
        concluded = JudgeTested(
            heeds_judge=True, panel=panel, rates=bool(selection.calibration.choices)
        )
    elif selection:
        concluded.heeds_judge = False
    concluded.length_bias = bias
    yield stage_failed(run, generation, "judge_tests") or concluded


def _test(run: Run, generation: Generation) -> Asks[_Findings]:
    """More pairs are put for as long as the record leaves room for doubt."""
    record, tasks, selection = JudgeRecord(), examiners(generation), None
    least = run.settings.judge.tests * len(tasks)
    subjects = _subjects(run, generation, tasks) if least else []
    if subjects is None:
        return None
    if subjects and (ways := ways_to_try(run.settings.judge)):
        found = yield from calibrate(TaskCycle(run, generation, tasks[0]), "evaluator")
        if found is None:
            return None
        selection = PanelSelection(ways, found)
    compares = not selection or "compare" in selection.ways
    controls = subjects and compares and run.settings.judge.length_control
    bias = (yield from _measure_length_bias(run, generation, subjects)) if controls else 0
    if bias is None:
        return None
    put, numbers, invalid = 0, Counter[str](), 0
    for look in sorted({*LOOKS, max(least, LOOKS[0]), *[PANEL_PAIRS] * bool(selection)}):
        turns = {turn: subjects[turn % len(subjects)] for turn in range(put, look) if subjects}
        lacking = False
        for turn, (task, rollout) in turns.items():
            numbers[task.id] += 1
            cycle, label = TaskCycle(run, generation, task), f"judge-test-{numbers[task.id]}"
            if verdict := cycle.result(label, VerdictReached):
                record.note(asked := task.asked[cycle.id(label)].verdict, verdict)
                note_ways(selection.records if selection else {}, asked, verdict)
                invalid += verdict.winner == WINNER_INVALID and not verdict.untestable
                if verdict.untestable and asked.damage != DAMAGE_MISTAKE:
                    subjects = [one for one in subjects if one[1].id != rollout.id]
            else:
                lacking = True
                yield _pair(cycle, label, rollout, turn, selection, bias)
        if lacking:
            return None
        put, pairs = look, record.pairs.total()
        if selection and pairs:
            selection.drop_failures()
        settled = pairs and selection.is_over if selection else is_settled(record)
        if 0 < pairs == invalid or (settled and (put >= least or selection)):
            break
    return _Findings(record, selection, bias)


def _measure_length_bias(run: Run, generation: Generation, subjects: list[_Subject]) -> Asks[float]:
    """The lengthened copy takes each side in turn, so that a position bias is not taken for it."""
    verdicts, bias = list[VerdictReached | None](), 0.0
    for look in LENGTH_LOOKS:
        for turn in range(len(verdicts), look):
            task, rollout = subjects[turn % len(subjects)]
            cycle, label = TaskCycle(run, generation, task), f"judge-length-{turn + 1}"
            verdicts.append(verdict := cycle.result(label, VerdictReached))
            if verdict is None:
                yield _ask(cycle, label, rollout, turn % 2, VerdictWork(damage=DAMAGE_LENGTHENED))
        if len(found := [each for each in verdicts if each]) < look:
            return None
        if not (bias := length_bias(found)):
            break
    return bias


def _subjects(run: Run, generation: Generation, tasks: list[TaskState]) -> list[_Subject] | None:
    """Fit episodes, if there are any. None until every examiner waits, or has none to give."""
    found: list[_Subject] = []
    for task in tasks:
        if (sample := TaskCycle(run, generation, task).id(_SAMPLE)) in task.results:
            names = [sample]
        elif workflow := task.incumbent.workflow:
            names = sorted(n for n, work in task.asked.items() if work.episode.workflow == workflow)
        elif task.search:
            continue
        else:
            return None
        found += [(task, task.rollout(name)) for name in names]
    sound = [(task, one) for task, one in found if not (one.skipped or one.disqualified)]
    return [(task, one) for task, one in sound if one.fit] or sound


def _pair(
    cycle: TaskCycle,
    label: str,
    rollout: Rollout,
    turn: int,
    selection: PanelSelection | None,
    bias: float,
) -> Work:
    """Each kind of damage comes in turn on each side, and moves on to another subject.

    Before a panel, every other pair of a text task is a mistake.
    """
    mistakes = selection is not None and _task_of(cycle, rollout).text
    place = turn // 2 if mistakes else turn
    kind = (place + place // LOOKS[0]) % len(_DAMAGES)
    side, damage = (place // len(_DAMAGES) + kind) % 2, _DAMAGES[kind]
    if selection and mistakes and (turn % 2 or selection.needs_mistakes):
        damage = DAMAGE_MISTAKE
    panel = selection.panel_for(damage) if selection else None
    test = VerdictWork(damage=damage, panel=panel, length_bias=bias)
    return _ask(cycle, label, rollout, side, test)


def _ask(cycle: TaskCycle, label: str, rollout: Rollout, side: int, test: VerdictWork) -> Work:
    """The episode takes that side, and leaves the other to its copy."""
    test.pair.CopyFrom(Pair(a=rollout.id, b=rollout.id))
    setattr(test, "ab"[side], rollout.episode.episode)
    work = Work(weights=cycle.weights("evaluator"), verdict=test)
    return cycle.on(_task_of(cycle, rollout)).ask(label, work)


def _task_of(cycle: TaskCycle, rollout: Rollout) -> GrantedTask:
    return cycle.generation.held[cycle.track.asked[rollout.id].task_id].task
