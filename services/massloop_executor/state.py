"""Everything that an episode must remember to go on elsewhere."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from massloop.domain.conversation import Conversation, Message, Tool, ToolCall, Turn
from massloop.domain.documents import Digest, Document
from massloop.domain.records import Handoff

Failure = Literal["loop", "malformed"]


class _Live(BaseModel):
    """Changed in place as the episode runs, and written out whole in a snapshot."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Ending(Document):
    """An agent's report, or why it gave none."""

    report: JsonValue = None
    failure: Failure | None = None
    cut_off: bool = Field(False, exclude_if=lambda cut_off: not cut_off)
    """Whether a text agent's reply met its limit of tokens."""
    scores: dict[str, float] = Field({}, exclude_if=lambda scores: not scores)
    """From an agent with a view: by choice, its own and those of the agents before it, summed."""


class Dialogue(_Live):
    """A conversation in progress."""

    id: str
    agent: str
    delegated_by: str = ""
    tools: tuple[Tool, ...]
    bare_tools: tuple[Tool, ...]
    turns: list[Turn]
    opening: int = 0
    """How many turns came before the first reply. They are never cut."""
    earlier: list[Digest] = []
    """The conversations that it was before its context was shortened."""
    replies: int = 0
    call_ids: list[str] = []
    steps: list[str] = []
    """A digest of each reply's calls and their results."""
    unusable: int = 0
    """Unusable replies since the last usable one."""
    reminded: bool = False
    """Whether the last reply was prose."""
    ending: Ending | None = None

    def last_exchange(self) -> list[Turn]:
        """The last reply and what has answered it."""
        for index in reversed(range(self.opening, len(self.turns))):
            if self.turns[index].message.role == "assistant":
                return self.turns[index:]
        return []

    def open_calls(self) -> list[ToolCall]:
        messages = [turn.message for turn in self.last_exchange()]
        answered = {message.tool_call_id for message in messages}
        return [call for said in messages for call in said.tool_calls if call.id not in answered]

    def answer(self, call_id: str, content: str, bare: str | None = None) -> None:
        """Give a call of the last reply its result, in place of any that it has."""
        message = Message(role="tool", content=content, tool_call_id=call_id)
        turn = Turn(message=message, bare_content=None if bare == content else bare)
        for index in range(-len(self.last_exchange()), 0):
            if self.turns[index].message.tool_call_id == call_id:
                self.turns[index] = turn
                return
        self.turns.append(turn)

    def conversation(self) -> Conversation:
        """The part since the context was last shortened."""
        return Conversation(
            id=f"{self.id}-part-{len(self.earlier) + 1}" if self.earlier else self.id,
            agent=self.agent,
            delegated_by=self.delegated_by,
            tools=self.tools,
            bare_tools=self.bare_tools,
            turns=tuple(self.turns),
        )


class Attempt(Document):
    """A worker's finished try at a delegation."""

    handoff: Handoff
    conversations: tuple[Digest, ...]
    recalled: bool
    said: str
    """Its report as a bare episode would have passed it on."""
    workspace: Digest
    """The workspace or branch that it worked in, at its handoff."""
    scores: dict[str, float] = Field({}, exclude_if=lambda scores: not scores)
    """As in `Ending`."""


class Briefing(Document):
    """What the harness adds to a worker's assignment."""

    shown: tuple[tuple[str, str], ...]
    """Headings, each with its text."""
    choices: tuple[str, ...]
    """For one that picks: the agents whose answer is the commonest."""


class Delegation(_Live):
    id: str
    call_id: str
    agent: str
    assignment: str
    briefing: Briefing | None = None
    attempts: list[Attempt] = []
    picked: str = ""
    """The agent whose branch, or reply, it took over."""
    dialogue: Dialogue | None = None
    """The attempt in progress."""
    answered: bool = False
    """Whether the orchestrator has been given its result."""
    sent_back: bool = False
    """Whether a later report met the `when` of a return to it."""

    @property
    def choices(self) -> tuple[str, ...]:
        return self.briefing.choices if self.briefing else ()

    def next_dialogue(
        self, turns: list[Turn], tools: tuple[Tool, ...] = (), bare_tools: tuple[Tool, ...] = ()
    ) -> Dialogue:
        retry = len(self.attempts)
        return Dialogue(
            id=f"{self.id}-recall-{retry}" if retry else self.id,
            agent=self.agent,
            delegated_by=self.call_id,
            tools=tools,
            bare_tools=bare_tools,
            turns=turns,
            opening=len(turns),
        )

    @property
    def settled(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].handoff.recall is None


class ToolUse(_Live):
    calls: int = 0
    errors: int = 0
    last_error: str = ""


class Spent(_Live):
    turns: int = 0
    truncated: int = Field(default=0, exclude_if=lambda count: count == 0)
    """Replies that were cut off."""
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    model: str = ""
    """The model that last gave a reply with anything in it."""
    refusal: str = Field(default="", exclude_if=lambda words: not words)
    """The server's words, when it last refused a prompt or found it too long."""
    tools: dict[str, ToolUse] = Field(default={}, exclude_if=lambda tools: not tools)
    """The user's own and the task's, by name."""


class Position(_Live):
    """How far a guided team has come."""

    done: list[str] = []
    returns_taken: list[int] = []
    """An index into `Workflow.returns()` for each time that one was taken."""


class MadeCall(Document):
    by: str
    """Its delegation's `call_id`. Empty for the orchestrator's."""
    call: ToolCall


class OutsideRun(Document):
    """What is kept of an outside agent. It has no snapshots, and starts over if it is cut off."""

    conversations: tuple[Conversation, ...]
    stderr: str


class Progress(_Live):
    orchestrator: Dialogue
    delegations: list[Delegation] = []
    branches: dict[str, Digest] = {}
    """The last stored tree of each."""
    position: Position
    spent: Spent
    calls: list[MadeCall] = Field([], exclude_if=lambda calls: not calls)
    """Those that a contract asks about, and that gave no error."""
    outside: OutsideRun | None = Field(default=None, exclude=True)

    def unanswered(self) -> list[Delegation]:
        return [each for each in self.delegations if not each.answered]


class Snapshot(Document):
    format: Literal[1] = 1
    workspace: Digest
    progress: Progress


class StoredConversation(Document):
    """A finished conversation. Snapshots name it by digest, so it is stored once."""

    format: Literal[1] = 1
    conversation: Conversation
