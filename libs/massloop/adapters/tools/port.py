"""What an episode needs of a user's own tools."""

from typing import Protocol

from massloop.domain.documents import JsonObject
from massloop.domain.tools import OwnTool, ToolSettings

FAILED = "Error: "
"""How the result of a call that failed begins."""


class OwnTools(Protocol):
    async def call(
        self, entry: ToolSettings, tool: OwnTool, arguments: JsonObject, limit: int, seconds: float
    ) -> str:
        """What the model is shown, in at most `limit` characters, of a call of at most `seconds`.

        Whatever the call does is a result. A tool that cannot be started is no fault of the
        model's: OutageError has the work tried again, and FatalError stops the run.
        """
