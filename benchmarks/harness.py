"""The executor's own CPU time for one three-agent episode with no commands.

    python benchmarks/harness.py

The model answers at once, and artifacts go to a folder. Exits with 1 if the median is over target.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.job import Job
from massloop.adapters.models.port import Reply
from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.conversation import Message, ToolCall
from massloop.domain.settings import Settings
from massloop.domain.task import Task
from massloop.domain.workflow import Workflow
from massloop.v1.results_pb2 import OUTCOME_COMPLETED
from massloop.v1.work_pb2 import Assignment, EpisodeWork, Work
from massloop_executor.episode import run_episode

TARGET_MS = 100
EPISODES = 50
SETTINGS = Settings.model_validate({"model": {"name": "instant"}})
REPORT = {"type": "object", "required": ["score"], "properties": {"score": {"type": "number"}}}
WORKFLOW = Workflow.model_validate(
    {
        "agents": [
            {
                "id": name,
                "role": "Writer",
                "instruction": f"Write {name}.md.",
                "contract": {
                    "files": [f"{name}.md"],
                    "report": REPORT,
                    "checks": [{"name": "no_blank", "file": f"{name}.md", "pattern": r"\w+"}],
                    "bounds": [{"field": "score", "below": 1}],
                },
            }
            for name in ("draft", "review", "final")
        ],
        "hops": [{"from": "draft", "to": "review"}, {"from": "review", "to": "final"}],
    }
)


class InstantModel:
    """Each worker writes 2 kB that no earlier episode wrote, reads it back, and reports."""

    def open(self, settings, adapter=""):
        return self

    async def chat(self, request):
        first, messages = request.tools[0], request.messages
        path = messages[1].content.split()[0]
        if first.name == "delegate":
            agent = first.parameters["properties"]["agent"]["enum"][0]
            name, arguments = "delegate", {"agent": agent, "assignment": f"{agent}.md is yours."}
        elif first.name == "finish" or len(messages) > 4:
            name, arguments = "finish", {"report": {"score": 0.5}}
        elif len(messages) == 2:
            name, arguments = "write_file", {"path": path, "content": f"{request.seed:019} " * 100}
        else:
            name, arguments = "read_file", {"path": path}
        call = ToolCall(id="", name=name, arguments=json.dumps(arguments))
        return Reply(Message(role="assistant", tool_calls=(call,)), "stop", "instant", 500, 50)


async def episode_ms(folder, store, seed):
    passed = []

    async def report(handoff):
        passed.append(handoff.passed)

    task = store.put_document(Task(id="task", instruction="Write a short study."))
    work = Work(task=task, seed=seed, episode=EpisodeWork(workflow=store.put_document(WORKFLOW)))
    scratch = Path(tempfile.mkdtemp(dir=folder))
    job = Job(Assignment(work=work), SETTINGS, store, InstantModel(), scratch, report)
    start = time.process_time()
    finished = await run_episode(job, open_sandbox(SETTINGS.sandbox))
    spent = time.process_time() - start
    if finished.outcome != OUTCOME_COMPLETED or passed != [True] * 3:
        sys.exit("the episode did not complete with three passed handoffs")
    return spent * 1000


def baseline_ms():
    """Fixed work for the interpreter, so that figures from different machines compare."""
    rows = [{"id": number, "text": "word " * 10} for number in range(100)]
    start = time.process_time()
    for _ in range(100):
        json.loads(json.dumps(rows))
    return (time.process_time() - start) * 1000


async def measure(folder):
    store = ObjectArtifacts.in_folder(folder / "artifacts")
    return [(await episode_ms(folder, store, seed), baseline_ms()) for seed in range(EPISODES + 1)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        (first, _), *rest = asyncio.run(measure(Path(folder)))
    episodes, baselines = zip(*rest, strict=True)
    median, baseline = statistics.median(episodes), statistics.median(baselines)
    print(f"CPU per episode: median {median:.1f} ms, worst {max(episodes):.1f} ms of {EPISODES}")
    print(f"First episode, which builds validators and templates: {first:.1f} ms")
    print(f"Baseline: {baseline:.1f} ms; ratio {median / baseline:.2f}; target {TARGET_MS} ms")
    return int(median >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
