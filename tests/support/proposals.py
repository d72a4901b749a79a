"""A stored search, and an optimizer's answers."""

import asyncio
import json
from dataclasses import dataclass

from massloop.adapters.models.port import Request
from massloop.domain.records import (
    CheckResult,
    Episode,
    Handoff,
    Opinion,
    Proposal,
    Recall,
    Verdict,
)
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.v1 import work_pb2
from massloop.v1.work_pb2 import Feedback, ProposalWork, Work
from massloop_optimizer.propose import propose_workflow
from tests.support.jobs import ScriptedModel, make_job, store_in

EXEMPLAR = {"prompt": "Worked example", "calls": [{"tool": "finish", "arguments": {}}]}
TASK = Task(id="t", instruction="Write the city to answer.txt.", contract={"files": ["answer.txt"]})


def agent(name, **fields):
    return {"id": name, "role": "Worker", "instruction": "Work.", **fields}


def team(*agents, hops=(), **fields):
    """Hops are written as "ab", or as dicts."""
    return Workflow(
        agents=[agent(each) if isinstance(each, str) else each for each in agents],
        hops=[{"from": hop[0], "to": hop[1]} if isinstance(hop, str) else hop for hop in hops],
        **fields,
    )


SOLO = team(agent("a", exemplars=[EXEMPLAR]), orchestrator_exemplars=[EXEMPLAR])


def editing(*edits):
    return json.dumps({"rationale": "It may help.", "edits": edits})


def writing(*agents, hops=(), **fields):
    return json.dumps({"rationale": "It may help.", **fields, "agents": agents, "hops": hops})


@dataclass
class Proposed:
    workflow: Workflow | None
    problem: str
    proposal: Proposal
    requests: list[Request]

    def options(self, request=0):
        """The edits on offer, each with the schemas of its fields. None for a whole workflow."""
        edits = self.requests[request].schema["properties"].get("edits")
        variants = [each["properties"] for each in edits["items"]["anyOf"]] if edits else []
        return {each["edit"]["enum"][0]: each for each in variants} or None

    @property
    def prompt(self):
        return "\n".join(message.content for message in self.requests[-1].messages)


def proposed(folder, answer, incumbent=SOLO, last=None, history=(), context=32_768, **settings):
    store = store_in(folder)
    task, fields = settings.pop("task", TASK), settings.pop("work", {})
    settings["search"] = {"width": 1, **settings.get("search", {})}
    digests = [store.put_document(each) if each else "" for each in (incumbent, last or incumbent)]
    proposal = ProposalWork(incumbent=digests[0], last=digests[1], history=history, **fields)
    work = Work(id="p", task=store.put_document(task), proposal=proposal)
    model = ScriptedModel(answer if callable(answer) else lambda _: answer, context)
    job = make_job(folder, work, model, settings)
    result = asyncio.run(propose_workflow(job))
    workflow = store.get_document(result.workflow, Workflow) if result.workflow else None
    document = store.get_document(result.proposal, Proposal)
    return Proposed(workflow, result.problem, document, model.requests)


REWORD = {"edit": "set_instruction", "agent": "a", "instruction": "Copy the city."}


def lost_trial(store, iteration, workflow, reasons="Thin."):
    failed = CheckResult(name="no_leak", passed=False, detail="overlap")
    recall = Recall(
        target_agent="a",
        failed_checks=["no_leak"],
        error_context="",
        narrowed_scope="",
        acceptance_criteria=[],
        code_patch_hint="",
        max_retries=3,
        retry=1,
    )
    episode = Episode(
        task_id="t",
        workflow=store.put_document(workflow),
        outcome="max_turns",
        handoffs=[
            Handoff(agent="a", conversation="1", checks=[failed], recall=recall),
            Handoff(agent="a", conversation="2"),
        ],
        checks=[CheckResult(name="answer.txt", passed=False, detail="missing")],
        workspace=SOLO.digest(),
        trajectory=SOLO.digest(),
        input_tokens=700,
        output_tokens=70,
    )
    opinions = [Opinion(swapped=s, winner="a", reasons=f"{reasons} {s}") for s in (False, True)]
    return Feedback(
        iteration=iteration,
        result=work_pb2.TRIAL_RESULT_LOST,
        workflow=episode.workflow,
        episode=store.put_document(episode),
        verdict=store.put_document(Verdict(model="m", opinions=opinions)),
        was_a=False,
    )
