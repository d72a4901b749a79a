"""A config's `tools`: the files of their code, and what they offer."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from massloop.adapters.tools.pool import INSTALLED, Installed
from massloop.domain.documents import Document, digest_of
from massloop.domain.settings import Settings
from massloop.domain.tools import CODE_SUFFIXES, MAX_OWN_TOOLS, OwnTool, ToolSettings
from massloop.domain.workflow import CONTROLS, TOOLS
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.code import Code
from massloop.project.nodes import Node, read_yaml
from massloop.project.paths import absolute
from massloop.project.text import nearest, quoted

Describer = Callable[[Sequence[ToolSettings]], Sequence[Sequence[OwnTool]]]
"""Starts each where the executors would, and gives its tools. Raises InputError."""


def code_of(entry: ToolSettings, place: str, *, with_files: bool = False) -> dict[str, bytes]:
    """By path: its modules, or the scripts in its folder that its command names."""
    code = Code(Path(entry.folder), place, "tools", "the tool")
    if entry.python:
        code.add_function(entry.python)
    words = entry.mcp.command if entry.mcp else ()
    for before, word in zip(("", *words), words, strict=False):
        path = Path(os.path.normpath(Path(entry.folder, word)))
        if before == "-m" and all(map(str.isidentifier, word.split("."))):
            code.add_module(f"{word}.__main__")
        elif word.endswith(CODE_SUFFIXES) and path.is_relative_to(entry.folder) and path.is_file():
            code.add_script(path)
    for name in entry.files if with_files else ():
        code.add_listed(name)
    return dict(sorted(code.contents.items()))


def with_own_tools(settings: Settings, config: Node, describe: Describer) -> Settings:
    """With what each entry offers. Agents may have all of it, unless `episode.tools` chooses."""
    place, entries = (config.get("tools") or config).place, []
    for entry in settings.tools:
        if entry.source or entry.offers:
            raise InputError(f"{place}: `source` and `offers` are filled in; remove them")
        code_of(entry, place, with_files=True)
        source = {name: digest_of(data) for name, data in code_of(entry, place).items()}
        entries.append(entry.model_copy(update={"source": source}))
    try:
        described = zip(entries, describe(entries) if entries else (), strict=True)
        entries = [_with_offers(entry, tools) for entry, tools in described]
        _refuse_clashes(entries)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    own, allowed = [tool.name for entry in entries for tool in entry.offers], settings.episode.tools
    listed = (config.get("episode") or config).get("tools") or config
    require_known(allowed, own, f"{listed.place}: episode.tools")
    allowed = (*allowed, *own) if set(own).isdisjoint(allowed) else allowed
    episode = settings.episode.model_copy(update={"tools": allowed})
    return settings.model_copy(update={"tools": tuple(entries), "episode": episode})


def offered(settings: Settings) -> list[str]:
    return [tool.name for entry in settings.tools for tool in entry.offers]


def require_known(names: Sequence[str], own: Sequence[str], place: str) -> None:
    known = [*TOOLS, *own]
    for name in names:
        if name not in known:
            close = nearest(name, known, 0.6)
            fix = f"Did you mean {close}?" if close else f"The tools are {', '.join(known)}."
            raise InputError(f"{place} names {quoted(name)}, which is no tool. {fix}")


def _with_offers(entry: ToolSettings, tools: Sequence[OwnTool]) -> ToolSettings:
    """A shared server describes what its operator allows, which may be more than is asked for."""
    only = {name.replace(".", "_") for name in entry.only}
    try:
        if missing := only - {tool.name for tool in tools}:
            raise ValueError(f"the server does not allow {min(missing)}")
        offers = entry.permitted([tool for tool in tools if not only or tool.name in only])
    except ValueError as error:
        raise InputError(f"the tool `{entry.origin}` cannot be used: {error}") from None
    return entry.model_copy(update={"offers": offers})


def _refuse_clashes(entries: Sequence[ToolSettings]) -> None:
    taken = dict.fromkeys((*TOOLS, *CONTROLS), "a built-in tool")
    for entry in entries:
        for tool in entry.offers:
            if tool.name in taken:
                raise InputError(
                    f"{tool.name} of `{entry.origin}` has the name of {taken[tool.name]}. Rename "
                    f"it{', or leave it out with `only: [NAME]`' if entry.mcp else ''}"
                )
            taken[tool.name] = f"a tool of `{entry.origin}`"
    if sum(len(entry.offers) for entry in entries) > MAX_OWN_TOOLS:
        raise InputError(f"there are over {MAX_OWN_TOOLS} tools; choose some with `only: [NAME]`")


class _Installed(Document):
    tools: tuple[ToolSettings, ...] = ()


def installed_tools(*, shared: bool) -> Installed:
    """Those of the operator's file, which may be a whole config. `shared` allows no others."""
    if not (name := os.environ.get(INSTALLED)):
        return () if shared else None
    path = absolute(name, Path())
    node = read_yaml(path)
    if (tools := node.get("tools")) is None:
        raise InputError(
            f"{INSTALLED} names {path}, which has no `tools:`; list them as in a config"
        )
    return [
        entry.model_copy(update={"folder": str(absolute(entry.folder, path.parent))})
        for entry in bind(Node({"tools": tools}, node.place), _Installed).tools
    ]
