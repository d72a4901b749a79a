"""Compiling a design as the optimizer does, and playing the result."""

import asyncio
import json

from massloop.domain.workflow import Workflow
from massloop.v1.work_pb2 import Design, ProposalWork, Work
from massloop_optimizer.propose import propose_workflow
from tests.support.jobs import ScriptedModel, make_job, store_in
from tests.support.proposals import TASK
from tests.support.scripted_episode import agent, team

CALLS = [
    {"tool": "write_file", "arguments": {"path": "answer.txt", "content": "Paris"}},
    {"tool": "finish", "arguments": {"report": "done"}},
]
DELEGATING = [
    {"tool": "delegate", "arguments": {"agent": "writer", "assignment": "Write."}},
    {"tool": "finish", "arguments": {"report": "done"}},
]
FIRST = team(
    "planner",
    agent(
        "writer",
        contract={"files": ["answer.txt"]},
        exemplars=[{"prompt": "France?", "calls": CALLS}],
    ),
    hops=["planner>writer"],
    orchestrator_exemplars=[{"prompt": "France?", "calls": DELEGATING}],
)


def instructing(*instructions):
    left = iter(instructions)
    return ScriptedModel(lambda _: json.dumps({"instruction": next(left)}))


def compiled(
    folder, prompts=None, model=None, seed=0, history=(), settings=None, task=TASK, **design
):
    """The workflow, or else the problem. With no `model`, calling one is an error."""
    store = store_in(folder)
    prompts = {"predictor": FIRST} if prompts is None else prompts
    digests = {name: store.put_document(workflow) for name, workflow in prompts.items()}
    proposal = ProposalWork(design=Design(prompts=digests, **design), history=history)
    work = Work(id="p", seed=seed, task=store.put_document(task), proposal=proposal)
    job = make_job(folder, work, model, settings)
    result = asyncio.run(propose_workflow(job))
    return result.problem or store.get_document(result.workflow, Workflow)
