"""A small project, a scripted model that can do it, and the real command to run it with."""

import json
import os
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import yaml

from tests.support.openai_server import logprobs, tool_call

WORDS = {"one": "apple", "two": "pear", "hold": "fig", "exam": "plum"}
SPLITS = {"hold": "holdout", "exam": "test"}
WORKFLOW = {
    "agents": [
        {
            "id": "writer",
            "role": "Writer",
            "instruction": "Copy.",
            "contract": {"files": ["answer.txt"]},
        }
    ]
}


def write_project(folder, url, **config):
    for name, word in WORDS.items():
        task = folder / "tasks" / name
        task.mkdir(parents=True)
        (task / "instruction.md").write_text(f"Write <{word}> to answer.txt.")
        if name in SPLITS:
            (task / "task.toml").write_text(
                f'[metadata.massloop]\nsplit = "{SPLITS[name]}"\nanswer = "{word}"\n'
            )
    (folder / "workflow.yaml").write_text(yaml.safe_dump(WORKFLOW))
    (folder / "contract.yaml").write_text("files: [answer.txt]\n")
    settings = {
        "workflow": "workflow.yaml",
        "contract": "contract.yaml",
        "model": {"name": "scripted", "url": url},
        "episode": {"tools": ["write_file"], "max_tokens": 500},
        "search": {"iterations": 2, "proposals": "whole", "max_tokens": 600},
        "judge": {"max_tokens": 64, "tests": 0},
        "collection": {"episodes": 3, "keep": 2},
        "training": {"enabled": False},
    }
    for key, value in config.items():
        settings[key] = settings[key] | value if isinstance(settings.get(key), dict) else value
    (folder / "massloop.yaml").write_text(yaml.safe_dump(settings))
    return folder / "massloop.yaml"


def fitting(schema, seed):
    """The least value that meets one of the product's own answer schemas."""
    if "enum" in schema:
        return schema["enum"][seed % len(schema["enum"])]
    if "anyOf" in schema:
        return fitting(schema["anyOf"][-1], seed)
    if schema.get("type") == "object":
        return {name: fitting(part, seed) for name, part in schema["properties"].items()}
    if schema.get("type") == "array":
        return [fitting(schema["items"], seed)] * schema.get("minItems", 0)
    return {"string": f"wording-{seed}", "integer": 1, "boolean": False}.get(schema.get("type"))


def capable_model(request):
    """Does the task in a team. Bare, it does so only once it has an adapter."""
    seed = request.get("seed", 0)
    if "response_format" in request:
        return json.dumps(fitting(request["response_format"]["json_schema"]["schema"], seed))
    if "tools" not in request:
        chance = random.Random(request["model"]).uniform(0.1, 0.6)
        return {"content": "x", "logprobs": logprobs({"x": chance, "y": 0.05})}
    tools = {tool["function"]["name"]: tool["function"] for tool in request["tools"]}
    messages = request["messages"]
    if list(tools) == ["delegate"]:
        agent = tools["delegate"]["parameters"]["properties"]["agent"]["enum"][0]
        return tool_call("delegate", agent=agent, assignment="Write it.")
    able = (
        messages[0]["role"] == "system" or request["model"] != "scripted" or "finish" not in tools
    )
    if able and messages[-1]["role"] == "user" and "write_file" in tools:
        word = re.search(r"<(\w+)>", messages[-1]["content"])
        return tool_call("write_file", path="answer.txt", content=word[1] if word else "teal")
    return tool_call("finish", report=f"done {seed % 5}")


class Cli:
    """The command, in a process of its own, with a home in `folder`."""

    def __init__(self, folder, program=(sys.executable, "-m", "massloop_cli"), **environment):
        self.folder, self.program = folder, program
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("MASSLOOP_")}
        self.environment = {**inherited, **environment}

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*self.program, *map(str, arguments)]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, text=True, **{**pipes, **options}
        )

    def __call__(self, *arguments, status=0):
        process = self.start(*arguments)
        out, err = process.communicate()
        assert process.returncode == status, out + err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    @contextmanager
    def serving(self, *arguments):
        """Gives the process, with its `address`."""
        process = self.start("serve", "--listen", "127.0.0.1:0", *arguments)
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving"), line + process.stderr.read()
            process.address = line.split()[-1]
            yield process
        finally:
            process.kill()
            process.communicate()


def wait_for(condition):
    """pytest-timeout ends the wait."""
    while not (found := condition()):
        time.sleep(0.05)
    return found
