"""The judge's test, which comes before any of a cycle's verdicts counts.

A pair is an episode and a damaged copy of it. The episodes are those of the *examiners*: a shared
search, or else the cycle's first few tasks. Each of them waits once it has a first workflow's
episodes, so the pairs are the same in whatever order results come. Other tasks go on until they
need a verdict.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from massloop.domain.settings import JudgeSettings, Settings
from massloop.governance.mandate import GrantedTask
from massloop.method.steps import WAIT, Asks, Step, exhaust
from massloop.method.task_cycle import TaskCycle
from massloop.method.unusable import stage_failed
from massloop.state.generation import Generation
from massloop.state.judge_record import JudgeRecord
from massloop.state.run import Run
from massloop.state.task_state import SHARED, Rollout, TaskState
from massloop.v1.events_pb2 import JudgeTested
from massloop.v1.results_pb2 import WINNER_INVALID, Pair, VerdictReached
from massloop.v1.work_pb2 import Damage, VerdictWork, Work

EXAMINERS = 8
_LOOKS = (8, 16, 32)
"""How many pairs there are at each look at the record. The first has each damage on each side."""
_DAMAGES = Damage.values()[1:]
_SAMPLE = "judge-sample"

_Subject = tuple[TaskState, Rollout]


def most_tests(settings: JudgeSettings, examiners: int) -> int:
    return settings.tests and max(_LOOKS[-1], settings.tests * min(examiners, EXAMINERS))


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
    if (record := exhaust(_test(run, generation))[1]) is not None:
        passed = record.standing == "better_than_chance"
        heeded = passed if record.pairs else generation.heeds_judge or not run.settings.judge.tests
        yield stage_failed(run, generation, "judge_tests") or JudgeTested(heeds_judge=heeded)


def _test(run: Run, generation: Generation) -> Asks[JudgeRecord]:
    """More pairs are put for as long as the record leaves room for doubt."""
    record, tasks = JudgeRecord(), examiners(generation)
    least = run.settings.judge.tests * len(tasks)
    subjects = _subjects(run, generation, tasks) if least else []
    if subjects is None:
        return None
    put, numbers, invalid = 0, Counter[str](), 0
    for look in sorted({*_LOOKS, max(least, _LOOKS[0])}):
        turns = {turn: subjects[turn % len(subjects)] for turn in range(put, look) if subjects}
        lacking = False
        for turn, (task, rollout) in turns.items():
            numbers[task.id] += 1
            cycle, label = TaskCycle(run, generation, task), f"judge-test-{numbers[task.id]}"
            if verdict := cycle.result(label, VerdictReached):
                record.note(task.asked[cycle.id(label)].verdict, verdict)
                invalid += verdict.winner == WINNER_INVALID and not verdict.untestable
                if verdict.untestable:
                    subjects = [one for one in subjects if one[1].id != rollout.id]
            else:
                lacking = True
                yield _pair(cycle, label, rollout, turn)
        if lacking:
            return None
        put, pairs = look, record.pairs.total()
        if 0 < pairs == invalid or (put >= least and _is_settled(record)):
            break
    return record


def _is_settled(record: JudgeRecord) -> bool:
    """At the first look, a guess would pass too often with a single miss allowed."""
    pairs = record.pairs.total()
    if pairs < _LOOKS[1]:
        return pairs >= _LOOKS[0] and record.accuracy == 1
    return record.standing != "unproven"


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


def _pair(cycle: TaskCycle, label: str, rollout: Rollout, turn: int) -> Work:
    """Each kind of damage comes in turn on each side, and moves on to another subject."""
    kind = (turn + turn // _LOOKS[0]) % len(_DAMAGES)
    side = (turn // len(_DAMAGES) + kind) % 2
    test = VerdictWork(pair=Pair(a=rollout.id, b=rollout.id), damage=_DAMAGES[kind])
    setattr(test, "ab"[side], rollout.episode.episode)
    subject = cycle.generation.held[cycle.track.asked[rollout.id].task_id].task
    return cycle.on(subject).ask(label, Work(weights=cycle.weights("evaluator"), verdict=test))
