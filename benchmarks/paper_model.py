"""The project in examples/paper, and a scripted model that takes it through a cycle.

A reply depends only on its request. Its text is cut from Python's own manual and library.
"""

import argparse
import inspect
import json
import random
import re
import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.deployment import MODEL

EXAMPLE = Path(__file__).parents[1] / "examples/paper"
TASKS = 10
DELIVERABLES = ("results.json", "run.sh", "report.md")
CHARS = {"reasoning": 1_000, "file": 3_000, "edit": 400, "assignment": 800, "report": 600}
"""Medians. Each length is log-normal, with a sigma of 0.6."""
TOKENS = {"agent": (3_000, 1.0), "verdict": (1_500, 0.8), "proposal": (4_000, 0.8)}
"""The median and the sigma of what a call is said to have written, which sets its latency."""
PACE_SIGMA = 0.5
"""Of a factor on all the calls of one episode."""

_PROSE = " ".join(" ".join(topics.values()).split())
_CODE = "".join(map(inspect.getsource, (argparse, inspect, shutil, random)))


def write_project(folder, url, tasks):
    """Gives the config and its overrides. No command is run, so no sandbox is needed."""
    project = Path(shutil.copytree(EXAMPLE, folder / "project"))
    rows = (project / "tasks.csv").read_text().splitlines(keepends=True)
    (project / "tasks.csv").write_text("".join(rows[: 1 + tasks]))
    tools = ["read_file", "write_file", "edit_file", "list_files"]
    overrides = {"model.name": MODEL, "model.url": url, "generations": 1, "episode.tools": tools}
    return project / "massloop.yaml", overrides


def is_ranked(status):
    """Whether only training is left, which a scripted model cannot do."""
    cycle = status.generations[-1]
    return cycle.number == 1 and cycle.tasks_finished == cycle.tasks


def role_of(request):
    if "tools" in request:
        names = [tool["function"]["name"] for tool in request["tools"]]
        if "delegate" not in names:
            return "worker"
        return "orchestrator" if request["messages"][0]["role"] == "system" else "bare"
    fields = request["response_format"]["json_schema"]["schema"]["properties"]
    return "judge" if "winner" in fields else "optimizer"


@dataclass(frozen=True)
class PaperModel:
    agents: int = len(DELIVERABLES)
    turns: int = 0
    """The median of a worker's turns before it writes its deliverable and reports."""
    seconds_a_token: float = 0

    def __call__(self, request):
        dice, role, messages = random.Random(request["seed"]), role_of(request), request["messages"]
        if role == "judge":
            kind, pace, message = "verdict", 1, {"content": _verdict(dice, messages[1]["content"])}
        elif role == "optimizer":
            kind, pace, message = "proposal", 1, {"content": self._proposal(dice)}
        else:
            # The script keeps no state, so an episode's pace travels in its text.
            told = re.search(r"At pace ([\d.]+),", json.dumps(messages[:3]))
            kind, pace = "agent", float(told[1]) if told else dice.lognormvariate(0, PACE_SIGMA)
            opening = f"At pace {pace:.3f},"
            act = self._manage if role == "orchestrator" else self._work
            name, arguments = act(dice, messages, opening)
            function = {"name": name, "arguments": json.dumps(arguments)}
            message = {"tool_calls": [{"id": "call", "type": "function", "function": function}]}
            message["reasoning"] = f"{opening} {_text(dice, 'reasoning')}"
            pace /= 1 + self.turns  # Or long conversations would end at episode.max_tokens.
        median, sigma = TOKENS[kind]
        tokens = max(round(median * pace * dice.lognormvariate(0, sigma)), 1)
        return message, tokens, tokens * self.seconds_a_token

    def _proposal(self, dice):
        names = [f"agent{number}" for number in range(self.agents)]
        agents = [
            {
                "id": name,
                "role": f"Specialist {number}",
                "instruction": _text(dice, "report"),
                "contract": {"files": [_deliverable(number)]},
            }
            for number, name in enumerate(names)
        ]
        hops = [{"from": one, "to": other} for one, other in pairwise(names)]
        return json.dumps({"rationale": _text(dice, "report"), "agents": agents, "hops": hops})

    def _manage(self, dice, messages, opening):
        """Delegates to each agent in turn. If they take their time, it reads what they deliver."""
        number, checking = divmod(len(_calls(messages)), 2 if self.turns else 1)
        if number == self.agents:
            return "finish", {"report": f"Grade {dice.random():.3f}. {_text(dice, 'report')}"}
        if checking:
            return "read_file", {"path": _deliverable(number)}
        assignment = f"{opening} do part {number}. {_text(dice, 'assignment')}"
        return "delegate", {"agent": f"agent{number}", "assignment": assignment}

    def _work(self, dice, messages, opening):
        """Writes, edits and reads three files of its own; then delivers and reports."""
        prompt = next(message["content"] for message in messages if message["role"] == "user")
        part = re.search(r"do part (\d+)\.", prompt)
        owed = [_deliverable(int(part[1]))] if part else DELIVERABLES
        turns = round(self.turns * random.Random(prompt).lognormvariate(0, 0.4))
        calls = _calls(messages)
        if len(calls) == turns + len(owed):
            return "finish", {"report": _text(dice, "report")}
        if len(calls) >= turns:
            return "write_file", {"path": owed[len(calls) - turns], "content": _text(dice, "file")}
        path = f"part{part[1] if part else ''}/step{dice.randrange(3)}.py"
        last = {json.loads(call["arguments"])["path"]: call["name"] for call in calls}
        # To read an unchanged file again and again would count as a loop.
        reading = 0 if last.get(path) == "read_file" else 6
        name = dice.choices(("write_file", "edit_file", "read_file"), (1, 1, reading))[0]
        if name == "write_file" or path not in last:
            return "write_file", {"path": path, "content": f"#END\n{_text(dice, 'file', _CODE)}"}
        edit = {"old": "#END\n", "new": f"{_text(dice, 'edit', _CODE)}\n#END\n"}
        return name, {"path": path, **(edit if name == "edit_file" else {})}


def _verdict(dice, prompt):
    """The better grade wins. A bare episode has none, so every task is collected."""
    sides = prompt.split("\n# Episode ")[1:]
    a, b = (re.findall(r"Grade ([\d.]{5})", side)[:1] for side in sides)
    return json.dumps({"reasons": _text(dice, "assignment"), "winner": "A" if a > b else "B"})


def _deliverable(number):
    return DELIVERABLES[number] if number < len(DELIVERABLES) else f"notes{number}.md"


def _calls(messages):
    return [call["function"] for message in messages for call in message.get("tool_calls", ())]


def _text(dice, kind, source=_PROSE):
    size = min(round(CHARS[kind] * dice.lognormvariate(0, 0.6)), 6 * CHARS[kind])
    start = dice.randrange(len(source) - size)
    return source[start : start + size]
