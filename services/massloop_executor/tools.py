"""The tools that agents are offered, and what the file tools and `run` do."""

import asyncio
from collections.abc import Iterable, Mapping

from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject, clip, encodable
from massloop.domain.settings import EpisodeSettings
from massloop.domain.workflow import ToolName
from massloop_executor.budget import Ended
from massloop_executor.files import FileError, Files
from massloop_executor.workspace import Workspace, describe

FINISH = "finish"
DELEGATE = "delegate"

_STRING: JsonObject = {"type": "string"}


def _tool(name: str, description: str, **parameters: JsonObject) -> Tool:
    schema: JsonObject = {
        "type": "object",
        "properties": {**parameters},
        "required": [*parameters],
        "additionalProperties": False,
    }
    return Tool(name=name, description=description, parameters=schema)


_WORKSPACE_TOOLS = (
    _tool("read_file", "Read a file.", path=_STRING),
    _tool("write_file", "Write a file.", path=_STRING, content=_STRING),
    _tool("edit_file", "Replace text that occurs once.", path=_STRING, old=_STRING, new=_STRING),
    _tool("list_files", "List a folder.", path=_STRING),
    _tool("run", "Run a shell command.", command=_STRING),
)


def in_order(arguments: JsonObject) -> JsonObject:
    """As a constrained model must write them. A small one is misled by an example that differs."""
    first = {name: arguments[name] for name in ("path", "old", "agent") if name in arguments}
    return first | arguments


def workspace_tools(
    settings: EpisodeSettings, only: tuple[ToolName, ...] | None = None
) -> tuple[Tool, ...]:
    allowed = [name for name in settings.tools if only is None or name in only]
    return tuple(tool for tool in _WORKSPACE_TOOLS if tool.name in allowed)


def text_report(settings: EpisodeSettings) -> JsonObject:
    return {"type": "string", "maxLength": settings.max_message_chars}


def any_report(settings: EpisodeSettings) -> JsonObject:
    return {"anyOf": [text_report(settings), {"type": "object"}]}


def choice_report(settings: EpisodeSettings, choices: Iterable[str]) -> JsonObject:
    fields: JsonObject = {"reasons": text_report(settings), "choice": {"enum": [*choices]}}
    return {"type": "object", "properties": fields, "required": [*fields]}


def finish_tool(report: JsonObject) -> Tool:
    return _tool(FINISH, "End with a report.", report=report)


def delegate_tool(settings: EpisodeSettings, agents: Iterable[str] | None = None) -> Tool:
    names: JsonObject = {"maxLength": 64} if agents is None else {"enum": [*agents]}
    assignment: JsonObject = {**_STRING, "minLength": 1, "maxLength": settings.max_message_chars}
    return _tool(DELEGATE, "Give an agent work.", agent={**_STRING, **names}, assignment=assignment)


async def use(
    workspace: Workspace, name: str, arguments: Mapping[str, str], limit: int, seconds_left: float
) -> str:
    """A workspace tool's result, in at most `limit` characters."""
    if name == "run":
        ended = await workspace.run(arguments["command"], seconds_left)
        if ended.limit == "workspace":
            raise Ended("workspace_full")
        return describe(ended, limit) or "ok"
    workspace.used = True
    try:
        async with workspace.file_tool:
            result = await asyncio.to_thread(_on_files, workspace.files, name, arguments, limit)
    except FileError as error:
        result = f"Error: {error}"
    return clip(encodable(result), limit) or "(empty)"


def _on_files(files: Files, name: str, arguments: Mapping[str, str], limit: int) -> str:
    path = arguments["path"]
    if name == "list_files":
        return "\n".join(files.names(path))
    if name == "read_file":
        # At four bytes a character, the seam between the two ends falls in what is clipped.
        return files.ends(path, 4 * limit).decode(errors="replace")
    if name == "write_file":
        files.write(path, arguments["content"].encode())
        return "ok"
    data, old = files.read(path), arguments["old"].encode()
    if not old or data.count(old) != 1:
        raise FileError(f"{path}: old must occur once, not {data.count(old) if old else 0} times")
    files.write(path, data.replace(old, arguments["new"].encode()))
    return "ok"
