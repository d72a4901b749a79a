"""`check`: whether a project can run here, and what it would cost."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec

from massloop.client.grant import draw_up
from massloop.client.history import LoggedEvent
from massloop.core.collection import most_verdicts
from massloop.core.decide import most_output
from massloop.core.documents import digest_of
from massloop.core.mandate import GrantedTask, MandateLimits
from massloop.core.settings import ModelSettings, Settings
from massloop.core.status import View
from massloop.core.strategies import lacking, strategy_named
from massloop.errors import FatalError, InputError
from massloop.models.probe import probe
from massloop.project.sources import Project
from massloop.sandbox.open import sandbox_kind, try_sandbox

_CHARS_PER_TOKEN = 4


class Estimate(View):
    """The whole run, or one cycle of an endless one. It can come cheaper, never dearer."""

    episodes: int
    verdicts: int
    proposals: int
    training_steps: int
    most_output_tokens: int
    least_tokens: int
    """A budget below this cannot finish one generation."""


class Checked(View):
    ok: bool
    problems: list[str]
    notes: list[str]
    tasks: dict[str, int]
    """How many in each split."""
    sandbox: str | None
    estimate: Estimate


def check(project: Project, try_checks: Callable[[Project], list[LoggedEvent]] | None) -> Checked:
    """With no `try_checks` the project is to run elsewhere, and nothing is tried here."""
    notes = ["the models, the sandbox and the sealed checks are the server's, and were not tried"]
    if try_checks:
        notes = preflight(project, looping=True, deep=True)
    settings, estimate = project.settings, _estimate(project)
    if try_checks and _runs_commands(project):
        try_sandbox(settings.sandbox)
    problems = []
    if settings.budget.tokens and settings.budget.tokens < estimate.least_tokens:
        problems.append(
            f"budget.tokens is {settings.budget.tokens:,}, and one generation needs at least "
            f"{estimate.least_tokens:,}; raise it"
        )
    if excess := excess_over_terms(project, looping=True):
        problems.append(excess)
    scripted = tuple(task for task in project.tasks if task.tests or task.guards)
    if scripted and try_checks:
        for event in try_checks(replace(project, tasks=scripted, terms=None)):
            task = str(event.attempt["work"]).split("/")[1] if event.attempt else ""
            if isinstance(passed := event.payload.get("passed"), list):
                problems += [
                    f"task {task}: {name} did not reject its known-bad workspace" for name in passed
                ]
            if error := event.payload.get("measure_error"):
                notes.append(f"task {task}: a failed episode may get no score: {error}")
            if event.payload.get("reason") == "failures":
                problems.append(f"the sealed checks cannot be run: {event.payload['detail']}")
    others = [task for task in project.tasks if task.split != "train"]
    if unscored := [task.id for task in others if not task.tests and task.answer is None]:
        notes.append(
            f"{len(unscored)} tasks, such as {unscored[0]}, have no answer or test to score"
        )
    if not others:
        notes.append("no task has the split test, so nothing will show whether the model improves")
    return Checked(
        ok=not problems,
        problems=problems,
        notes=notes,
        tasks=dict(sorted(Counter(task.split for task in project.tasks).items())),
        sandbox=sandbox_kind(settings.sandbox) if try_checks else None,
        estimate=estimate,
    )


def excess_over_terms(project: Project, *, looping: bool) -> str:
    """What the project's own mandate.yaml forbids, in words, or an empty string."""
    some_task = GrantedTask(id="any", split="train", task=digest_of(b""))
    terms = draw_up(project.settings, project.terms, [some_task], {}, "0" * 64)
    if not looping:
        terms = terms.model_copy(update={"limits": MandateLimits()})
    excess = terms.forbids(project.settings)
    return excess and f"mandate.yaml does not allow the config's {excess}"


def preflight(project: Project, *, looping: bool, deep: bool = False) -> list[str]:
    """Raise for what would stop a run at its first step. Returns what the models lack."""
    settings = project.settings
    if problem := lacking(settings.search.strategy):
        raise InputError(problem)
    if (
        looping
        and settings.search.strategy == "staged"
        and settings.search.staged.score == "checks"
    ):
        for task in project.tasks:
            if task.split == "train" and task.contract is None:
                raise InputError(
                    f"task {task.id} has no contract, so search.staged.score: checks would give "
                    "every workflow 0; write one, or score by the judge"
                )
    training = looping and settings.training.enabled
    if training and not all(map(find_spec, ("torch", "trl", "peft"))):
        raise FatalError(
            "training needs PyTorch: install massloop with its `local` or `train` extra, "
            "or set training.enabled: false for a search-only run"
        )
    if _runs_commands(project) and sandbox_kind(settings.sandbox) is None:
        raise FatalError(
            "this project runs commands, and this machine has no sandbox for them. Install "
            "bubblewrap, or leave `run` out of episode.tools and the checks, or set "
            "sandbox.kind: none to run what a model writes unconfined"
        )
    return [
        f"{model.name}: {cost}"
        for model in _models(settings, looping)
        for cost in asyncio.run(
            probe(model, training=training and model == settings.model, deep=deep)
        ).warnings
    ]


def _models(settings: Settings, looping: bool) -> list[ModelSettings]:
    if not looping:
        return [settings.roles.executor or settings.model]
    return list(dict.fromkeys([settings.model, *(model for _, model in settings.roles if model)]))


def _runs_commands(project: Project) -> bool:
    for task in project.tasks:
        agents = task.workflow.agents if task.workflow else ()
        checked = task.contract and task.contract.runs_commands
        if task.tests or task.guards or checked or any(agent.commands for agent in agents):
            return True
    return "run" in project.settings.episode.tools


def _estimate(project: Project) -> Estimate:
    settings, collection = project.settings, project.settings.collection
    train = [task for task in project.tasks if task.split == "train"]
    measured = len(project.tasks) - len(train)
    trains, cycles = settings.training.enabled, settings.generations or 1
    bare = int(collection.against_bare != "skip")
    strategy = strategy_named(settings.search.strategy)
    search = strategy.effort(settings.search, len(train))
    searches, winners = (1, len(train)) if strategy.shared else (len(train), 0)

    episodes = (
        searches * search.episodes + winners + len(train) * (bare + trains * collection.episodes)
    )
    verdicts = bare + settings.judge.tests + trains * most_verdicts(collection, collection.episodes)
    counts = {
        "episode": cycles * episodes + measured * (1 + trains * cycles),
        "verdict": cycles * (searches * search.verdicts + len(train) * verdicts),
        "proposal": cycles * (searches * search.proposals + sum(not t.workflow for t in train)),
    }
    # Each of these episodes reads its task, and the last must find its whole allowance left.
    sure = 1 + bare + settings.search.iterations * (not strategy.shared)
    reading = sure * sum(len(task.instruction) // _CHARS_PER_TOKEN + 1 for task in train)
    return Estimate(
        episodes=counts["episode"],
        verdicts=counts["verdict"],
        proposals=counts["proposal"],
        training_steps=trains * cycles * settings.training.steps,
        most_output_tokens=sum(n * most_output(settings, kind) for kind, n in counts.items()),
        least_tokens=reading + most_output(settings, "episode"),
    )
