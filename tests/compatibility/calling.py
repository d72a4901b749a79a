"""The surface that scripts call: commands, exit statuses, variables and Python."""

import inspect
import re
from pathlib import Path
from typing import get_args

import typer

import massloop
from massloop import errors, strategies
from massloop.state.task_state import Rollout, TaskState
from massloop.views.documents import Standing
from massloop_cli.commands.running import EXIT_STATUS
from massloop_cli.main import app

ROOT = Path(__file__).parents[2]
Secrets = type(massloop.Client().secrets("."))
FOR_STRATEGIES = {
    strategies.TaskCycle: "id play played judge on task search track",
    TaskState: "first_workflow incumbent history rounds notes",
    Rollout: "id episode disqualified",
    strategies.Admission: "refusal cleared",
    strategies.Strategy: "shared next_round is_over effort",
    strategies.Incumbent: "next_round is_over effort",
}


def commands(command=None, name="massloop"):
    command = command or typer.main.get_command(app)
    words, flags = [name], []
    for parameter in command.params:
        kind = _kind(parameter)
        if parameter.param_type_name == "argument":
            word = f"{parameter.name.upper()}{'...' * (parameter.nargs == -1)}"
            words.append(word if parameter.required else f"[{word}]")
        elif parameter.required:
            words.append(f"{parameter.opts[0]} {kind}")
        else:
            default = parameter.default
            given = "" if default is None or default is False else f" = {default!r}"
            flags += [f"{name} [{flag} {kind}".strip() + f"]{given}" for flag in parameter.opts]
    yield from (" ".join(words), *flags)
    for word, below in sorted(getattr(command, "commands", {}).items()):
        yield from commands(below, f"{name} {word}")


def _kind(parameter):
    if getattr(parameter, "is_flag", False):
        return ""
    kind = "NUMBER" if parameter.type_descriptor.annotation is int else "TEXT"
    return f"{kind}..." if parameter.multiple else kind


def exit_statuses():
    for error in (errors.MassloopError, errors.InputError, errors.UpgradeError):
        yield f"exit {error.exit_status} on {error.__name__}"
    for status in get_args(Standing):
        yield f"exit {EXIT_STATUS.get(status, 0)} when a run is left {status}"


def variables():
    """Those that docs/commands.md lists. A test holds that list against the source."""
    table = (ROOT / "docs/commands.md").read_text().split("## Environment")[1].split("\n## ")[0]
    for row in table.splitlines():
        yield from re.findall(r"`([A-Z_]+…?)`", row.rpartition(" | ")[0])


def methods(kind):
    return {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}


def python():
    yield from (f"massloop.{name}" for name in massloop.__all__)
    yield from _signature("Client", massloop.Client)
    for kind in (massloop.Client, Secrets):
        for name, method in methods(kind).items():
            yield from _signature(f"{kind.__name__}.{name}", method, returning=True)
    for name in strategies.__all__:
        thing = getattr(strategies, name)
        if inspect.isfunction(thing) or thing in (strategies.Round, strategies.Effort):
            yield from _signature(f"massloop.strategies.{name}", thing)
        else:
            yield f"massloop.strategies.{name}"
    for kind, names in FOR_STRATEGIES.items():
        fields = getattr(kind, "__dataclass_fields__", ())
        for name in names.split():
            if inspect.isfunction(member := getattr(kind, name, None)):
                yield from _signature(f"{kind.__name__}.{name}", member)
            elif name in fields or member:
                yield f"{kind.__name__}.{name}"


def _signature(name, function, returning=False):
    """What is required is on the first line, and each optional parameter on its own."""
    signature = inspect.signature(function)
    required, optional = [], []
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, 1):
        by_name = each.kind is each.KEYWORD_ONLY
        if each.default is each.empty:
            required.append(f"{each.name}=" if by_name else each.name)
        else:
            position = "" if by_name else f", argument {place}"
            optional.append(f"{name}: {each.name}={each.default!r}{position}")
    returned = signature.return_annotation
    words = returned if isinstance(returned, str) else inspect.formatannotation(returned)
    result = " -> " + re.sub(r"(\w+\.)+", "", words) if returning else ""
    yield from (f"{name}({', '.join(required)}){result}", *optional)
