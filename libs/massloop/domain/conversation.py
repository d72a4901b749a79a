"""Messages, and an episode's trajectory: its conversations as they were and as they train."""

from typing import Literal

from pydantic import Field

from massloop.domain.documents import Document, JsonObject

TEAM = "team"
"""The agent of a text task's first conversation, which stands for all of them."""


class Tool(Document):
    name: str
    description: str
    parameters: JsonObject


class ToolCall(Document):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""
    provider_fields: str = Field("", exclude_if=lambda given: not given)
    """A JSON object of what its server needs back with it, such as a signature."""


class Message(Document):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    provider_fields: str = Field("", exclude_if=lambda given: not given)
    """As for a call."""


class Sample(Document):
    """The model call that gave an assistant message."""

    model: str
    input_tokens: int
    output_tokens: int
    token_ids: tuple[int, ...] | None = None
    """What was sampled, end-of-turn token included, where the server says."""
    time_ms: int = 0


class Turn(Document):
    message: Message
    sample: Sample | None = None
    """Set when the model wrote the message."""
    supervised: bool = False
    """Whether it carries loss: it is the model's work, and was neither malformed nor recalled."""
    bare_content: str | None = None
    """The content as a bare episode would have shown it, where that differs."""
    in_bare: bool = True
    """False for what a bare episode would not have shown at all, such as an exemplar."""


class Conversation(Document):
    """The orchestrator's, or that of one delegation. A recall opens a new one."""

    id: str
    agent: str
    delegated_by: str = ""
    """The id of the orchestrator's tool call that led to it, or of its turn in a text team."""
    recalled: bool = False
    """Whether it ended in a failed gate."""
    tools: tuple[Tool, ...]
    bare_tools: tuple[Tool, ...]
    """The tools as a bare episode would have offered them."""
    turns: tuple[Turn, ...]

    @property
    def is_text(self) -> bool:
        """Of a first conversation. An orchestrator always has a tool to finish with."""
        return not self.tools or self.agent == TEAM

    def as_bare(self) -> "Conversation":
        """This conversation with everything that came from the workflow taken out."""
        turns = tuple(_as_bare(turn) for turn in self.turns if turn.in_bare)
        return self.model_copy(update={"tools": self.bare_tools, "turns": turns})


def _as_bare(turn: Turn) -> Turn:
    if turn.bare_content is None:
        return turn
    message = turn.message.model_copy(update={"content": turn.bare_content})
    return turn.model_copy(update={"message": message, "bare_content": None})


class Trajectory(Document):
    format: Literal[1] = 1
    task_id: str
    conversations: tuple[Conversation, ...]
    """The orchestrator's comes first; for a text task, the bare prompt with the final answer."""

    @property
    def is_text(self) -> bool:
        return bool(self.conversations) and self.conversations[0].is_text
