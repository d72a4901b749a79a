"""The tools that the settings allow, and the making of a call to one."""

from collections.abc import Sequence

from massloop.adapters.job import Job
from massloop.adapters.tools.port import FAILED
from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject, clip, encodable
from massloop.domain.settings import Settings
from massloop_executor.files import FileError
from massloop_executor.tools.files import FILE_TOOLS
from massloop_executor.tools.own import UserTool
from massloop_executor.tools.port import Call, WorkspaceTool
from massloop_executor.tools.run import Run

_BUILT_IN: tuple[WorkspaceTool, ...] = (*FILE_TOOLS, Run())
_BY_NAME = {tool.schema.name: tool for tool in _BUILT_IN}


def offered_tools(settings: Settings, only: Sequence[str] | None = None) -> tuple[Tool, ...]:
    allowed = [name for name in settings.episode.tools if only is None or name in only]
    known = [*(tool.schema for tool in _BUILT_IN), *(t.told for t in settings.own_tools.values())]
    return tuple(tool for tool in known if tool.name in allowed)


def _named(job: Job, name: str) -> WorkspaceTool:
    if name in _BY_NAME:
        return _BY_NAME[name]
    assert job.tools, "whoever runs an episode of a run with its own tools sets Job.tools"
    entry, tool = next((e, t) for e in job.settings.tools for t in e.offers if t.name == name)
    return UserTool(entry, tool, job.tools)


async def _served(name: str, call: Call) -> str:
    call.workspace.used = True
    return await call.workspace.servers.call(name, dict(call.arguments), call.seconds_left)


async def use(job: Job, name: str, call: Call) -> str:
    served = name not in _BY_NAME and name not in job.settings.own_tools
    try:
        result = await (_served(name, call) if served else _named(job, name)(call))
    except FileError as error:
        result = f"{FAILED}{error}"
    return clip(encodable(result), call.limit) or "(empty)"


def in_order(arguments: JsonObject) -> JsonObject:
    """As a constrained model must write them. A small one is misled by an example that differs."""
    first = {name: arguments[name] for name in ("path", "old", "agent") if name in arguments}
    return first | arguments
