"""The tools that the settings allow, and the making of a call to one."""

from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject, clip, encodable
from massloop.domain.settings import EpisodeSettings
from massloop.domain.workflow import ToolName
from massloop_executor.files import FileError
from massloop_executor.tools.files import FILE_TOOLS
from massloop_executor.tools.port import Call, WorkspaceTool
from massloop_executor.tools.run import Run

_BUILT_IN: tuple[WorkspaceTool, ...] = (*FILE_TOOLS, Run())
_BY_NAME = {tool.schema.name: tool for tool in _BUILT_IN}


def workspace_tools(
    settings: EpisodeSettings, only: tuple[ToolName, ...] | None = None
) -> tuple[Tool, ...]:
    allowed = [name for name in settings.tools if only is None or name in only]
    return tuple(tool.schema for name, tool in _BY_NAME.items() if name in allowed)


async def use(name: str, call: Call) -> str:
    try:
        result = await _BY_NAME[name](call)
    except FileError as error:
        result = f"Error: {error}"
    return clip(encodable(result), call.limit) or "(empty)"


def in_order(arguments: JsonObject) -> JsonObject:
    """As a constrained model must write them. A small one is misled by an example that differs."""
    first = {name: arguments[name] for name in ("path", "old", "agent") if name in arguments}
    return first | arguments
