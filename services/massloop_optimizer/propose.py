"""Propose one workflow."""

import asyncio
import re
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.job import Job
from massloop.adapters.models.structured import (
    Asker,
    UnaskableError,
    UnusableAnswerError,
    parse_answer,
)
from massloop.domain.documents import JsonObject, clip, derive_seed
from massloop.domain.records import Proposal
from massloop.domain.workflow import TOOLS, Workflow
from massloop.v1.results_pb2 import WorkflowProposed
from massloop_optimizer.briefing import Briefing, briefings
from massloop_optimizer.forms import Limits, edits_schema, explained, read_edits
from massloop_optimizer.parts import decoded
from massloop_optimizer.prompt import prompt_for
from massloop_optimizer.repeats import MAX_ASKS, repetition
from massloop_optimizer.tuning import Tuning
from massloop_optimizer.variation import Varying
from massloop_optimizer.whole import read_whole, whole_schema

MAX_PROBLEM_CHARS = 240


async def propose_workflow(job: Job) -> WorkflowProposed:
    """An invalid answer is returned with its problem. Only a repeat is asked for again."""
    asked = job.work.proposal
    author: Tuning | Varying | _Editing = _Editing(job)
    if asked.HasField("design") or asked.HasField("variation"):
        author = Tuning(job) if asked.HasField("design") else Varying(job)
    problem, workflow, refused = "", "", False
    try:
        workflow = await asyncio.to_thread(job.artifacts.put_document, await author.workflow())
    except UnusableAnswerError as error:
        problem, refused = clip(str(error), MAX_PROBLEM_CHARS), isinstance(error, UnaskableError)
    document = author.proposal.model_copy(update={"problem": problem})
    proposal = await asyncio.to_thread(job.artifacts.put_document, document)
    return WorkflowProposed(workflow=workflow, proposal=proposal, problem=problem, refused=refused)


@dataclass
class _Editing:
    job: Job
    proposal: Proposal = field(default_factory=lambda: Proposal(model="", text=""))
    """The model's last answer."""

    async def workflow(self) -> Workflow:
        job, search = self.job, self.job.settings.search
        asker = await Asker.of(job.model("optimizer"), search.max_tokens)
        tools = tuple(job.settings.own_tools) if job.task.text else job.settings.episode.tools
        limits = Limits(asker.max_tokens, search.max_agents, tools, job.task.text)
        brief = await asyncio.to_thread(briefings, job, limits)
        repeat = ""
        for attempt in range(MAX_ASKS):
            briefing = await asyncio.to_thread(brief, attempt, repeat)
            seed = derive_seed(job.work.seed, "propose", *([attempt] if attempt else []))
            answer = await self._ask(asker, briefing, seed)
            workflow = await asyncio.to_thread(_workflow, answer, briefing)
            if briefing.incumbent is None and not job.task.text:
                workflow = await asyncio.to_thread(_owing_deliverables, workflow, job)
            if not (repeat := repetition(workflow, briefing.tried)):
                return workflow
        raise UnusableAnswerError(repeat)

    async def _ask(self, asker: Asker, briefing: Briefing, seed: int) -> JsonObject:
        if briefing.options:
            schema = edits_schema(briefing.options, briefing.limits)
        else:
            schema = whole_schema(briefing.incumbent, briefing.limits)
        reply = await asker.ask(
            partial(prompt_for, briefing, self.job.settings), lambda: schema, seed
        )
        self.proposal = Proposal(model=reply.model, text=reply.message.content)
        answer = parse_answer(reply)
        rationale = str(answer.get("rationale") or "")
        self.proposal = self.proposal.model_copy(update={"rationale": rationale})
        return answer


def _workflow(answer: JsonObject, briefing: Briefing) -> Workflow:
    fields = {key: decoded(value) for key, value in answer.items() if value is not None}
    # A server that ignores the schema may let a model answer in the other form.
    is_edits = "edits" in fields or (briefing.options and "agents" not in fields)
    try:
        if is_edits and briefing.incumbent:
            workflow = read_edits(fields, briefing.incumbent, briefing.presets)
        else:
            workflow = read_whole(fields, briefing.incumbent, briefing.limits)
    except ValidationError as error:
        raise UnusableAnswerError(explained(error)) from None
    for name in (name for agent in workflow.agents for name in agent.tools or ()):
        if name not in (*TOOLS, *briefing.limits.tools):
            raise UnusableAnswerError(f"it names {name}, which is no tool")
    _refuse_giveaway(workflow, briefing)
    if briefing.task.text:
        _refuse_new_tools(workflow, briefing)
    elif problem := workflow.shared_branch(briefing.limits.tools):
        raise UnusableAnswerError(problem)
    return workflow


def _owing_deliverables(draft: Workflow, job: Job) -> Workflow:
    """Where the task says which files it wants, a draft promises those, and none of its inputs.

    A small model lists what an agent reads. That check always passes, and tells it to overwrite it.
    """
    task = job.task
    if not (task.contract and (wanted := task.contract.files) and task.inputs):
        return draft
    inputs = job.artifacts.get_document(task.inputs, Tree).files().keys() - set(wanted)
    owed = [path for path in wanted if all(path not in one.contract.paths for one in draft.agents)]
    agents = []
    for agent in draft.agents:
        files = [path for path in agent.contract.files if path not in inputs]
        mistaken = len(files) < len(agent.contract.files) and agent.id == draft.final_agent()
        contract = agent.contract.model_copy(update={"files": (*files, *owed * mistaken)})
        agents.append(agent.model_copy(update={"contract": contract}))
    return draft.model_copy(update={"agents": tuple(agents)})


def _refuse_giveaway(workflow: Workflow, briefing: Briefing) -> None:
    """A workflow for one task that held its answer would win, and have done nothing."""
    grades = (trial.grade for trial in (*briefing.trials, *briefing.lessons) if trial.grade)
    for answer in {grade.expected.strip() for grade in grades if grade.expected} - {""}:
        before = _mentions(briefing.incumbent, answer) if briefing.incumbent else 0
        if _mentions(workflow, answer) > before:
            raise UnusableAnswerError("it gives the expected answer away; say how to find it")


def _mentions(workflow: Workflow, answer: str) -> int:
    """In the most that any one agent is told, exemplars aside, so that a copied agent adds none."""
    word = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)", re.IGNORECASE)
    told = (
        f"{workflow.reading or ''} {agent.role} {agent.instruction} "
        + agent.contract.model_dump_json(exclude_defaults=True)
        for agent in workflow.agents
    )
    return max(len(word.findall(text)) for text in told)


def _refuse_new_tools(workflow: Workflow, briefing: Briefing) -> None:
    """No built-in one is offered for a text task, but a server may ignore the schema."""
    for agent in workflow.agents:
        old = briefing.incumbent.agent(agent.id) if briefing.incumbent else None
        if agent.uses_tools and not (old and old.uses_tools):
            raise UnusableAnswerError(f"agent {agent.id} only replies; give it no files or tools")
