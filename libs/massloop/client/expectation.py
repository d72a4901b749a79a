"""What a run on a list of examples is likely to take, before it starts."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from massloop.adapters.models.port import Request
from massloop.adapters.models.sample import Sample
from massloop.domain.conversation import Message
from massloop.domain.settings import ModelSettings, Settings
from massloop.domain.task import Task
from massloop.domain.text_prompts import bare_messages
from massloop.domain.workload import SEARCHING, Activity, Size, duration, likely_sizes, total
from massloop.method.expected import Row, expected_work, measured
from massloop.method.funds import MARGIN
from massloop.method.holdout import draw_holdout
from massloop.method.search.registry import strategy_named
from massloop.project.sources import Project, TaskSource
from massloop.views.documents import View
from massloop.views.words import money, rounded_up

Sampler = Callable[[ModelSettings, Sequence[Request]], Sample | None]

_PIECE = re.compile(r"[A-Za-z]{1,9}|\d{1,3}|\S|\n+")
_PER_MESSAGE, _FREE_REPLY, _SAMPLED = 6, 100, 16
_OWN_SECONDS = 0.025
"""What recording, running and scoring one piece of work takes of a core."""
_TIMED_SECONDS = 0.1
_SPARE = 1.5
"""On a budget that is suggested."""


class Expected(View):
    """The whole run, or one cycle of an endless one, if no budget ends it sooner."""

    episodes: int
    verdicts: int
    proposals: int
    tokens: int
    cost: float | None
    """In dollars, with prices."""
    seconds: float | None
    """Training aside. Null unless a few rows were sent to the model."""
    least_tokens: int
    least_cost: float | None
    """With no search at all: to measure before and after, and to collect for training."""


def held_out(project: Project) -> list[str]:
    """The training tasks that a run will hold out."""
    if any(task.split == "holdout" for task in project.tasks):
        return []
    sealed = {task.id: task.is_sealed for task in project.tasks if task.split == "train"}
    return draw_holdout(project.settings, sealed)


def is_one_call_an_agent(project: Project) -> bool:
    agents = (agent for task in project.tasks if task.workflow for agent in task.workflow.agents)
    loops = (
        project.settings.agent
        or project.settings.own_tools
        or any(each.uses_tools for each in agents)
    )
    return all(task.text for task in project.tasks) and not loops


def first_messages(row: TaskSource) -> tuple[Message, ...]:
    """What the model is given of a row, with no workflow."""
    if row.text is None:
        return (Message(role="user", content=row.instruction),)
    return bare_messages(
        Task(id=row.id, instruction=row.instruction, contract=row.contract, text=row.text)
    )


def expect(project: Project, sampler: Sampler | None = None) -> Expected | None:
    """None for agents with tools: nothing says beforehand how many turns they will take."""
    if not is_one_call_an_agent(project):
        return None
    settings, drawn = project.settings.for_a_new_run(), set(held_out(project))
    rows = [
        Row(
            "holdout" if task.id in drawn else task.split,
            task.is_sealed,
            bool(task.workflow),
            complete=bool(task.answer and task.text and task.text.choices),
        )
        for task in project.tasks
    ]
    train = [task for task, row in zip(project.tasks, rows, strict=True) if row.split == "train"]
    cycle, cycles = expected_work(settings, rows), settings.generations or 1
    baseline = Counter[Activity]({"baseline": measured(settings, rows)})
    work = baseline + Counter[Activity]({name: count * cycles for name, count in cycle.items()})
    least = baseline + Counter[Activity](
        {name: n for name, n in cycle.items() if name not in SEARCHING}
    )

    bare, example, seconds = _sizes(settings, train, sampler)
    effort = strategy_named(settings.search.strategy).effort(settings.search, len(train))
    team = fmean(len(task.workflow.agents) if task.workflow else 1 for task in train)
    sizes = likely_sizes(settings, bare, example, effort.exemplars, max(effort.calls, team))
    if seconds is not None:
        seconds *= duration(settings, work, sizes) / duration(settings, {"baseline": 1}, sizes)
        own = _OWN_SECONDS * work.total() * _crowding()
        # A model in the process shares its cores.
        served = settings.models[settings.key_of("executor")].url
        seconds = round(max(seconds, own) if served else seconds + own)
    whole = total(settings, work, sizes)
    floor = total(settings, least, sizes | {"measurement": bare, "collection": bare})
    priced = any(model.prices for model in settings.models.values())
    verdicts = work["search_verdict"] + work["verdict"]
    return Expected(
        episodes=work.total() - verdicts - work["proposal"],
        verdicts=verdicts,
        proposals=work["proposal"],
        tokens=round(whole.tokens),
        cost=whole.cost if priced else None,
        seconds=seconds,
        least_tokens=round(floor.tokens),
        least_cost=floor.cost if priced else None,
    )


def shortfall(settings: Settings, expected: Expected) -> tuple[str, bool]:
    """What the budget will not pay for, in words, and whether that includes measuring."""
    limits: list[tuple[str, float | None, float, float, Callable[[float], str]]] = [
        (
            "tokens",
            settings.budget.tokens,
            expected.least_tokens,
            expected.tokens,
            "{:,.0f}".format,
        ),
        ("cost", settings.budget.cost, expected.least_cost or 0, expected.cost or 0, money),
    ]
    found = [("", False)]
    for key, limit, least, whole, show in limits:
        if not limit or limit >= whole * MARGIN:
            continue
        lead = f"budget.{key} is {show(limit)}"
        advice = f"The whole run is likely to fit in {show(rounded_up(whole * _SPARE))}"
        if limit < least:
            what = (
                "measuring and collecting take" if settings.training.enabled else "measuring takes"
            )
            problem = f"{lead}, and {what} about {show(rounded_up(least))} with no search at all"
            found.append((f"{problem}, so the run will stop with no result. {advice}", True))
        else:
            note = (
                f"{lead}, so the search may be closed early, with enough kept to measure its best"
            )
            found.append((f"{note}. {advice}", False))
    return max(found, key=lambda one: (one[1], bool(one[0])))


def _sizes(
    settings: Settings, train: Sequence[TaskSource], sampler: Sampler | None
) -> tuple[Size, float, float | None]:
    """An episode with no workflow, a row as an exemplar, and the seconds for that episode."""
    spread = train[:: max(len(train) // 200, 1)]
    written = fmean(_tokens(row.answer) + 2 if row.answer else _FREE_REPLY for row in spread)
    bare = Size(_mean_prompt(spread), min(written, settings.episode.max_reply_tokens))
    inputs = fmean(_tokens(row.text.input if row.text else "") for row in spread)
    example = inputs + bare.output + 2 * _PER_MESSAGE
    count = min(settings.executors.slots, _SAMPLED, len(train))
    tried = train[:: len(train) // count][:count]
    most = settings.episode.max_reply_tokens + settings.episode.reasoning_tokens
    requests = [
        Request(
            first_messages(row), most, settings.seed, choices=row.text.choices if row.text else ()
        )
        for row in tried
    ]
    if not sampler or not (
        found := sampler(settings.models[settings.key_of("executor")], requests)
    ):
        return bare, example, None
    scale = found.size.input / _mean_prompt(tried)
    return Size(scale * bare.input, found.size.output), scale * example, found.seconds / count


def _crowding() -> float:
    """How many seconds pass for each that this machine's other work leaves a thread."""
    began, used = time.monotonic(), time.thread_time()
    while time.thread_time() < used + _TIMED_SECONDS:
        pass
    return (time.monotonic() - began) / _TIMED_SECONDS


def _mean_prompt(rows: Sequence[TaskSource]) -> float:
    return fmean(
        sum(_tokens(m.content) + _PER_MESSAGE for m in first_messages(row)) for row in rows
    )


def _tokens(text: str) -> int:
    """As a tokenizer of today would count them, give or take a third."""
    return len(_PIECE.findall(text))
