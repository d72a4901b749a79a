"""Playing an episode with scripted agents, and reading what it stored."""

import asyncio
import json
import re
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from massloop.adapters.artifacts.trees import Tree, put_tree
from massloop.adapters.sandbox.port import Exit
from massloop.domain.conversation import Message, Trajectory
from massloop.domain.records import Episode
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.v1.work_pb2 import EpisodeWork, Work
from massloop_executor.episode import run_episode
from tests.support.jobs import ScriptedModel, call, make_job, store_in

TASK = "Name the capital of Peru, which is Lima."


class FakeSandbox:
    """Runs nothing. `effect(command)` stands in for the command, and may return an Exit."""

    def __init__(self, effect=lambda command: None):
        self.effect = effect
        self.commands = []

    def open(self, spec, store):
        return nullcontext(self)

    async def load(self, workspace, saved):
        pass

    async def save(self, workspace):
        return None

    async def run(self, command):
        self.commands.append(command)
        ended = self.effect(command)
        ended = await ended if asyncio.iscoroutine(ended) else ended
        return ended if isinstance(ended, Exit) else Exit(0, "")


def agent(name, **fields):
    return {"id": name, "role": f"ROLE-{name}", "instruction": f"INSTRUCTION-{name}", **fields}


def team(*agents, hops=(), **fields):
    """A hop is "a>b", or a hop's fields."""
    hops = [
        dict(zip(("from", "to"), hop.split(">"), strict=True)) if isinstance(hop, str) else hop
        for hop in hops
    ]
    agents = [agent(each) if isinstance(each, str) else each for each in agents]
    return Workflow.model_validate({"agents": agents, "hops": hops, **fields})


def delegate(name):
    return call("delegate", agent=name, assignment=f"Do {name}.")


def finish(report="done"):
    return call("finish", report=report)


def write(path, content="x"):
    return call("write_file", path=path, content=content)


def together(*messages):
    calls = tuple(each for message in messages for each in message.tool_calls)
    return Message(role="assistant", tool_calls=calls)


def own_messages(request):
    """A request's messages from its real prompt on, past any exemplars."""
    users = [i for i, m in enumerate(request.messages) if m.role == "user"]
    first = next(i for i in users if request.messages[i].content.startswith(("Do ", TASK)))
    return request.messages[first:]


def speaker(request):
    """ "orchestrator", an agent's name, or its name and the recall's number, as in "a1"."""
    prompt = own_messages(request)[0].content
    if not prompt.startswith("Do "):
        return "orchestrator"
    return prompt[3 : prompt.index(".")] + prompt.partition("\nRecall ")[2][:1]


def lines(**scripts):
    """A script with each speaker's replies in turn; the last one repeats.

    It keeps no state, so that it plays the same after a resume. A speaker with no lines finishes,
    a recalled one repeats its first attempt, and a guided orchestrator follows what it is offered.
    """

    def script(request):
        name = speaker(request)
        replies = scripts.get(name) or scripts.get(name.rstrip("0123456789"))
        if replies is None:
            offered = request.tools[0]
            if offered.name == "delegate":
                return delegate(offered.parameters["properties"]["agent"]["enum"][0])
            return finish(f"{name} done")
        turn = sum(message.role == "assistant" for message in own_messages(request))
        reply = replies[min(turn, len(replies) - 1)]
        return reply(request) if callable(reply) else reply

    return script


def job_for(folder, script, workflow=None, *, task=None, inputs=None, settings=None, **episode):
    store = store_in(folder)
    resume_from, seed = episode.pop("resume_from", ""), episode.pop("seed", 7)
    fields = {"id": "task", "instruction": TASK, **(task or {})}
    if inputs:
        source = Path(tempfile.mkdtemp(dir=folder))
        for path, content in inputs.items():
            (source / path).parent.mkdir(parents=True, exist_ok=True)
            (source / path).write_bytes(content.encode() if isinstance(content, str) else content)
        fields["inputs"] = put_tree(store, source)
    work = Work(
        id="work",
        task=store.put_document(Task.model_validate(fields)),
        seed=seed,
        episode=EpisodeWork(workflow=store.put_document(workflow) if workflow else ""),
    )
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    settings = {"episode": episode, **(settings or {})}
    return make_job(folder, work, model, settings, resume_from=resume_from)


@dataclass
class Rollout:
    job: object
    finished: object

    def __post_init__(self):
        store = self.job.artifacts
        self.episode = store.get_document(self.finished.episode, Episode)
        self.conversations = store.get_document(self.finished.trajectory, Trajectory).conversations
        tree = store.get_document(self.finished.workspace, Tree)
        self.files = {path: store.get(entry.content) for path, entry in tree.files().items()}
        self.outcome = self.episode.outcome
        self.requests = self.job.models.requests
        self.handoffs = [(each.agent, each.failed_checks) for each in self.episode.handoffs]

    def requests_of(self, name):
        return [request for request in self.requests if speaker(request) == name]

    def results(self, index=0):
        turns = self.conversations[index].turns
        return [turn.message.content for turn in turns if turn.message.role == "tool"]


def run(job, sandbox=None):
    return Rollout(job, asyncio.run(run_episode(job, sandbox or FakeSandbox())))


def play(folder, script, workflow=None, sandbox=None, **options):
    return run(job_for(folder, script, workflow, **options), sandbox)


def assert_a_strict_server_accepts(request):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    awaited, seen = [], set()
    for message in request.messages:
        (message.content + message.reasoning).encode()
        if message.role == "tool":
            assert message.tool_call_id == awaited.pop(0)
            continue
        assert not awaited
        assert message.content or message.tool_calls
        for made in message.tool_calls:
            assert made.id not in {"", *seen}
            assert re.fullmatch(r"[\w-]{1,64}", made.name)
            arguments = json.loads(made.arguments, parse_constant=refuse)
            assert isinstance(arguments, dict)
            json.dumps(arguments, ensure_ascii=False).encode()
            seen.add(made.id)
            awaited.append(made.id)
    assert not awaited
    assert request.messages[-1].role in ("user", "tool")
