"""What a tool is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from massloop.adapters.models.structured import record
from massloop.domain.conversation import Tool
from massloop.domain.documents import JsonObject
from massloop_executor.workspace import Workspace

STRING: JsonObject = {"type": "string"}


@dataclass(frozen=True)
class Call:
    arguments: Mapping[str, Any]
    workspace: Workspace
    limit: int
    """The most characters of the result that the model is shown. Both ends are kept."""
    seconds_left: float
    """Of the episode."""


class WorkspaceTool(Protocol):
    @property
    def schema(self) -> Tool:
        """What the model is told of it. Settings, workflows and mandates allow it by this name."""

    async def __call__(self, call: Call, /) -> str:
        """Carry out a call that fits the schema, and give the text that the model is shown.

        A model wrote the arguments, so any text may come. A mistake of the model's is a result, or
        a FileError, which it is shown; `Ended` ends the episode. Calls run side by side, and run
        again after a restart from a snapshot, so a tool keeps no state but in the workspace.
        """


def schema_of(name: str, description: str, **parameters: JsonObject) -> Tool:
    return Tool(name=name, description=description, parameters=record(**parameters))
