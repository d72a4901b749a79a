"""A scripted team for examples/analysis. It keeps no state and knows only what it is shown."""

import json
import re
from contextlib import suppress


def next_call(messages):
    """From OpenAI-style messages to the `function` of a tool call: `name`, and JSON `arguments`."""
    system = messages[0]["content"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    act = _orchestrate if "\nAgents:\n" in system else _work
    name, arguments = act(system, messages[start]["content"], messages[start + 1 :])
    return {"name": name, "arguments": json.dumps(arguments)}


def _orchestrate(system, task, history):
    agents = re.findall(r"^- (\S+) \(", system.partition("\nAgents:\n")[2], re.MULTILINE)
    called = [
        json.loads(call["function"]["arguments"])["agent"]
        for message in history
        for call in message.get("tool_calls") or ()
    ]
    result = history[-1]["content"] if history else ""
    if back := re.search(r"The work returns to (\S+)\.", result):
        finding = re.search(r'"finding": "(.*?)"', result)[1]
        return "delegate", {"agent": back[1], "assignment": finding}
    if remaining := agents[agents.index(called[-1]) + 1 if called else 0 :]:
        return "delegate", {"agent": remaining[0], "assignment": f"Do the {remaining[0]} stage."}
    return "finish", {"report": f"{', '.join(agents)} each did their stage. {result}"}


def _work(system, prompt, history):
    if history:
        report = history[-1]["content"]
        with suppress(ValueError):
            report = json.loads(report)
        return "finish", {"report": report}
    hint = prompt.partition("code_patch_hint:")[2]
    assignment = prompt.splitlines()[0]
    return "run", {"command": re.search(r"`(.+?)`", f"{hint}\n{assignment}\n{system}")[1]}
