"""Pairs of stored episodes, and a judge's answers."""

import asyncio
import json
import math

from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.adapters.models.port import Reply, Token
from massloop.domain.conversation import Message
from massloop.domain.documents import digest_of
from massloop.domain.records import Episode, Verdict
from massloop.domain.task import Task
from massloop.v1.results_pb2 import Pair
from massloop.v1.work_pb2 import VerdictWork, Work
from massloop_evaluator.judge import judge_pair
from tests.support.jobs import ScriptedModel, make_job, store_in

TEAM, OTHER_TEAM = digest_of(b"team"), digest_of(b"other team")


def tree(store, files):
    """`files` maps a path to text, bytes or an Entry."""
    entries = []
    for path, content in sorted(files.items()):
        if not isinstance(content, Entry):
            data = content.encode() if isinstance(content, str) else content
            content = Entry(path=path, content=store.put(data), size=len(data))
        entries.append(content)
    return store.put_document(Tree(entries=tuple(entries)))


def judged(
    folder,
    script,
    a=None,
    b=None,
    inputs=None,
    context=32_768,
    task=None,
    preset=None,
    length_bias=0,
    **judge,
):
    """Judges two episodes, each given as its `files` and any fields of an Episode."""
    store = store_in(folder)

    def episode(fields):
        workspace = tree(store, fields.get("files", {}))
        usual = {"task_id": "t", "workflow": TEAM, "outcome": "completed", "trajectory": TEAM}
        given = {key: value for key, value in fields.items() if key != "files"}
        return store.put_document(Episode(**usual | given, workspace=workspace))

    fields = {"id": "t", "instruction": "Write report.md.", "inputs": tree(store, inputs or {})}
    pair = VerdictWork(
        pair=Pair(a="g0/t/incumbent", b="g0/t/bare"),
        a=episode(a or {"files": {"report.md": "good"}}),
        b=episode(b or {"files": {"report.md": "poor"}}),
        length_bias=length_bias,
    )
    work = Work(id="v", task=store.put_document(Task(**fields | (task or {}))), verdict=pair)
    model = ScriptedModel(script, context)
    result = asyncio.run(
        judge_pair(make_job(folder, work, model, {"judge": judge, "preset": preset}))
    )
    return result, store.get_document(result.verdict, Verdict), model.requests


def says(winner, **more):
    return json.dumps({"reasons": "A is short and B is long", **more, "winner": winner})


def shown(request):
    return request.messages[-1].content


def section(request, title):
    return shown(request).split(f"\n# {title}\n")[1].split("\n\n")[0].strip()


def good_side(request):
    return "A" if "|good" in section(request, "Episode A") else "B"


def token(text, probability=1.0, others=None):
    chances = {text: probability, **(others or {})}
    return Token(text, math.log(probability), {k: math.log(p) for k, p in chances.items()})


def reply(content, finish="stop", tokens=(), output_tokens=1_024):
    message = Message(role="assistant", content=content)
    return Reply(message, finish, "scripted", 100, output_tokens, tokens=tuple(tokens))


def leaning(chance_of_a):
    tokens = [token('{"reasons":"","winner":"'), token("A", chance_of_a, {"B": 1 - chance_of_a})]
    return reply('{"reasons":"","winner":"A"}', tokens=[*tokens, token('"}')])


def stored(store, files, inputs=None, task=None, **fields):
    usual = {"task_id": "t", "workflow": TEAM, "outcome": "completed", "trajectory": TEAM}
    episode = Episode(**usual, **fields, workspace=tree(store, (inputs or {}) | files))
    given = {"instruction": "Write answer.txt.", "inputs": tree(store, inputs or {})}
    return Task(id="t", **given, **task or {}), episode


def tried(folder, script, damage, files, side="a", context=32_768, rubric=None, **fields):
    store = store_in(folder)
    task, episode = stored(store, files, **fields)
    pair = VerdictWork(
        pair=Pair(a="e", b="e"), damage=damage, **{side: store.put_document(episode)}
    )
    work = Work(id="v", seed=5, task=store.put_document(task), verdict=pair)
    model = ScriptedModel(script, context)
    return asyncio.run(
        judge_pair(make_job(folder, work, model, {"judge": {"rubric": rubric}}))
    ), model.requests
