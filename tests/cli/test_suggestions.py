"""Each command that a message names is one that the parser takes."""

import ast
import re
from pathlib import Path

import pytest
import typer

from massloop_cli.main import app

ROOT = Path(__file__).parents[2]
PROGRAM = typer.main.get_command(app)
_WORD = r"(?:--?[a-z][\w-]*|[A-Z][A-Z_]*\b[\w.:/]*|[a-z][\w-]*|\.(?= --))"
_MENTION = re.compile(rf"(: |with |[Rr]un |[Uu]se |)(?:`|<code>)?massloop((?: {_WORD})+)")
_PROSE = {
    *("does", "runs", "to", "here", "with", "again", "process", "server", "creates", "wrote"),
    *("CA", "pod", "release", "cannot", "can", "is", "has", "and", "or", "in", "on"),
}
"""What follows the name where it is the product, and no command."""


def messages():
    """Strings that are not docstrings, with N for what is filled in."""
    for path in (p for folder in ("libs", "services") for p in (ROOT / folder).rglob("*")):
        if path.suffix in (".html", ".jinja"):
            yield path, re.sub(r"{{.*?}}", "NN", path.read_text())
        elif path.suffix == ".py" and "_pb2" not in path.name:
            yield from ((path, text) for text in strings(ast.parse(path.read_text())))


def strings(node):
    if isinstance(node, ast.JoinedStr | ast.Constant):
        yield spelt(node)
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "command_line":
        yield f": massloop {spelt(node.args[0])}"
    elif isinstance(node, ast.Subscript) and getattr(node.value, "id", "") == "steps":
        yield f": massloop {spelt(node.slice)}"
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
                yield from strings(child)


def spelt(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(map(spelt, node.values))
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "NN"


def flaw(words, to_be_typed):
    """One that is to be typed needs all that its command requires."""
    command = PROGRAM
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    if command is PROGRAM:
        return "" if words[0] in (*_PROSE, "NN") else "no such command"
    if hasattr(command, "commands"):
        return "no such subcommand" if to_be_typed and words[:1] != ["NN"] else ""
    options = {name: one for one in command.params for name in one.opts if name.startswith("-")}
    flags = [word for word in words if word.startswith("--")]
    if unknown := [flag for flag in flags if flag not in options]:
        return f"no option {unknown[0]}"
    given = len([word for word in words if not word.startswith("--")])
    given -= sum(not options[flag].is_flag for flag in flags)
    for one in command.params if to_be_typed else ():
        is_option = one.opts[0].startswith("-")
        given -= not is_option
        if one.required and (not {*one.opts} & {*flags} if is_option else given < 0):
            return f"it lacks {one.opts[0]}"
    return ""


def flaws(text):
    for lead, command in _MENTION.findall(text):
        if problem := flaw(command.split(), bool(lead)):
            yield f"massloop{command}: {problem}"


def test_every_command_in_a_message_exists_and_has_what_it_needs():
    found = list(messages())
    assert sum(len(_MENTION.findall(text)) for _, text in found) > 80
    wrong = [f"{path.relative_to(ROOT)}: {one}" for path, text in found for one in flaws(text)]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    "message",
    [
        "see massloop stats",
        "go on with massloop resume",
        "see massloop status --all",
        "take it with: massloop export RUN",
        "run massloop secrets mend",
    ],
)
def test_a_wrong_command_is_noticed(message):
    assert list(flaws(message))
