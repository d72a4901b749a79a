"""A small piece of each kind of work, done by the services' own code, for `check`."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from massloop.adapters.artifacts.memory import MemoryArtifacts
from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.job import Job, unheard
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Model, Reply, Request, ServedModel
from massloop.adapters.models.structured import UnusableAnswerError, parse_answer
from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.conversation import Trajectory
from massloop.domain.documents import JsonObject
from massloop.domain.records import Episode
from massloop.domain.settings import ModelSettings, Role, Settings
from massloop.domain.task import Task, TextInput
from massloop.domain.tools import OwnTool, ToolSettings
from massloop.errors import FatalError, InputError
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from massloop.v1.readiness_pb2 import Needs, Readiness
from massloop_evaluator.judge import judge_pair
from massloop_executor.episode import run_episode
from massloop_executor.tools.control import FINISH
from massloop_optimizer.propose import propose_workflow

SECONDS = 300
_TRIES = 3
_TURNS = 4
_CALL_TOKENS = 512
_FILE_TASK = Task(id="check", instruction="Write the word teal to colour.txt.")
_TEXT_TASK = Task(
    id="check",
    instruction="Name the colour.",
    text=TextInput(input="The door is teal.", choices=("teal", "ochre")),
)


class _Watched(ModelPool):
    """A pool that keeps each reply, and lets no agent finish at its first turn."""

    def __init__(self, cache: Path) -> None:
        super().__init__(MemoryArtifacts(), cache)
        self.replies: list[Reply] = []

    def open(self, settings: ModelSettings, adapter: str = "") -> Model:
        model = super().open(settings, adapter)
        assert isinstance(model, ServedModel)
        return _WatchedModel(model, self.replies)


@dataclass
class _WatchedModel:
    model: ServedModel
    replies: list[Reply]

    async def chat(self, request: Request) -> Reply:
        if not any(message.role == "assistant" for message in request.messages):
            others = tuple(tool for tool in request.tools if tool.name != FINISH)
            request = replace(request, tools=others or request.tools)
        self.replies.append(reply := await self.model.chat(request))
        return reply

    async def context_tokens(self) -> int:
        return await self.model.context_tokens()

    def reasons(self) -> bool:
        return self.model.reasons()


class _NoCalls:
    """The model is shown the user's tools, since a server may refuse a schema. None is called."""

    async def call(
        self, entry: ToolSettings, tool: OwnTool, arguments: JsonObject, limit: int, seconds: float
    ) -> str:
        return "Nothing was found."


Attempt = Callable[[Job, _Watched], Awaitable[str]]
"""Gives what went wrong, or an empty string."""


async def dry_run(settings: Settings, needs: Needs, roles: Collection[Role]) -> Readiness:
    """Only a server is tried. Raises InputError for a request that it refuses."""
    found = Readiness()
    searches_alone = settings.search.strategy == "race"  # It goes on without an instruction.
    kinds: dict[Role, tuple[str, Attempt, bool]] = {
        "executor": ("an episode", _episode, True),
        "evaluator": ("a verdict", _verdict, not needs.scored),
        "optimizer": ("a proposal", _proposal, not searches_alone),
    }
    with tempfile.TemporaryDirectory() as folder:
        pool = _Watched(Path(folder))
        try:
            # An outside agent is tried by an episode of its own, under a mandate.
            for role in (each for each in roles if each != "executor" or not settings.agent):
                model = settings.other_model(role) or settings.model
                what, attempt, vital = kinds[role]
                try:
                    async with asyncio.timeout(SECONDS):
                        task = _TEXT_TASK if needs.text else _FILE_TASK
                        wrong = model.url and await _tried(attempt, settings, task, pool, folder)
                except TimeoutError:
                    found.warnings.append(f"{model.name}: {what} took over {SECONDS} s")
                    continue
                except FatalError as error:
                    raise InputError(f"{what} cannot be made: {error}") from None
                if wrong:
                    words = f"{model.name}: {what} failed {_TRIES} times: {wrong}"
                    (found.problems if vital else found.warnings).append(words)
        finally:
            await pool.close()
    return found


async def _tried(
    attempt: Attempt, settings: Settings, task: Task, models: _Watched, folder: str
) -> str:
    for seed in range(_TRIES):
        store = MemoryArtifacts()
        models.replies.clear()
        given = work.Work(task_id=task.id, task=store.put_document(task), seed=seed)
        scratch = Path(tempfile.mkdtemp(dir=folder))
        job = Job(work.Assignment(work=given), settings, store, models, scratch, unheard)
        if not (wrong := await attempt(job, models)):
            break
    return wrong


async def _episode(job: Job, models: _Watched) -> str:
    own = job.settings.episode
    short = min(own.max_reply_tokens, _CALL_TOKENS)
    limits = {
        "max_turns": _TURNS,
        "max_reply_tokens": short,
        "reasoning_tokens": own.max_reply_tokens - short + own.reasoning_tokens,
        # No command is run, so a model that writes one meets no sandbox.
        "tools": tuple(name for name in own.tools if name != "run"),
    }
    job.settings = job.settings.model_copy(update={"episode": own.model_copy(update=limits)})
    job.work.episode.single, job.tools = True, _NoCalls()
    finished = await run_episode(job, open_sandbox(job.settings.sandbox, ()))
    last = models.replies[-1] if models.replies else None
    if finished.refusal:
        return f"the server refused it: {finished.refusal}"
    turns = job.artifacts.get_document(finished.trajectory, Trajectory).conversations[0].turns
    answered = finished.outcome == results.OUTCOME_COMPLETED
    if job.settings.own_tools:
        answered = any(reply.message.tool_calls for reply in models.replies)
    if answered if job.task.text else any(turn.supervised for turn in turns):
        return ""
    if last and last.finish == "length" and last.reasoned:
        return "reasoning used up its tokens; raise episode.max_reply_tokens, or ask for less"
    if job.task.text and not job.settings.own_tools:
        return "the reply was empty, or did not end"
    return (
        "the model called no tool, and agents act only through tools. Turn on the server's "
        "tool calls (for vLLM, use `massloop serve model`), or use another model"
    )


async def _verdict(job: Job, models: _Watched) -> str:
    store = job.artifacts

    def answering(answer: str) -> str:
        episode = Episode(
            task_id=job.task.id,
            workflow=None,
            outcome="completed",
            answer=answer,
            workspace=store.put_document(Tree()),
            trajectory=store.put_document(Trajectory(task_id=job.task.id, conversations=())),
        )
        return store.put_document(episode)

    job.work.verdict.a, job.work.verdict.b = answering("teal"), answering("ochre")
    return (await judge_pair(job)).problem


async def _proposal(job: Job, models: _Watched) -> str:
    """A proposal that is well formed and of no use is the model's own affair."""
    job.work.proposal.design.SetInParent()
    asked = work.ProposalWork(incumbent=(await propose_workflow(job)).workflow, iteration=1)
    if job.settings.search.strategy == "race":
        asked.variation.kind = work.VARIATION_KIND_REWORD
    job.work.proposal.CopyFrom(asked)
    proposed = await propose_workflow(job)
    if proposed.workflow or not models.replies or proposed.refused:
        return proposed.problem
    try:
        parse_answer(models.replies[-1])
    except UnusableAnswerError as error:
        return str(error)
    return ""
