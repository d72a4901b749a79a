"""A user's function, or a tool of their MCP server."""

from dataclasses import dataclass

from massloop.adapters.tools.port import OwnTools
from massloop.domain.conversation import Tool
from massloop.domain.tools import OwnTool, ToolSettings
from massloop_executor.tools.port import Call


@dataclass(frozen=True)
class UserTool:
    entry: ToolSettings
    tool: OwnTool
    pool: OwnTools

    @property
    def schema(self) -> Tool:
        return self.tool.told

    async def __call__(self, call: Call) -> str:
        arguments = dict(call.arguments)
        return await self.pool.call(self.entry, self.tool, arguments, call.limit, call.seconds_left)
