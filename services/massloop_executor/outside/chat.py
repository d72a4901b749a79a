"""An agent's chat request as ours, and our reply as the message that it expects."""

from typing import Literal

from pydantic import BaseModel, Field

from massloop.adapters.models.completions import ApiError, Asked
from massloop.adapters.models.port import Request
from massloop.domain.conversation import Message, Tool, ToolCall
from massloop.domain.documents import JsonObject


class _Part(BaseModel):
    type: str
    text: str = ""


class _Called(BaseModel):
    name: str
    arguments: str | None = None


class _Call(BaseModel):
    id: str
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    def ours(self) -> Message:
        content = self.content or ""
        if isinstance(content, list):
            if other := next((part.type for part in content if part.type != "text"), None):
                raise _unsupported("messages", f"a message has {other}, and only text is taken")
            content = "\n".join(part.text for part in content)
        calls = tuple(
            ToolCall(id=call.id, name=call.function.name, arguments=call.function.arguments or "{}")
            for call in self.tool_calls or ()
        )
        role = "system" if self.role == "developer" else self.role
        return Message(
            role=role, content=content, tool_calls=calls, tool_call_id=self.tool_call_id or ""
        )


class _Function(BaseModel):
    name: str
    description: str | None = None
    parameters: JsonObject | None = None


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Schema(BaseModel):
    value: JsonObject = Field(alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None


class Chat(Asked):
    """`model`, `top_p`, `seed` and the like are passed over: the run has its own."""

    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "required", "none"] | _Tool | None = None
    parallel_tool_calls: bool | None = None
    functions: list[JsonObject] | None = None
    response_format: _Format | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    stop: str | list[str] | None = None

    def request(self, most_tokens: int, seed: int) -> Request:
        if self.n not in (None, 1):
            raise _unsupported("n", "a call gives one reply; make several calls")
        if self.functions:
            raise _unsupported("functions", "give them as tools")
        choice, functions = self.tool_choice or "auto", [t.function for t in self.tools or ()]
        if isinstance(choice, _Tool):
            functions = [each for each in functions if each.name == choice.function.name]
            if not functions:
                raise ApiError(400, "invalid_value", "it names none of the tools", "tool_choice")
        empty: JsonObject = {"type": "object", "properties": {}}
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        return Request(
            tuple(message.ours() for message in self.messages),
            min(self.max_completion_tokens or self.max_tokens or most_tokens, most_tokens),
            seed,
            tuple(
                Tool(name=f.name, description=f.description or "", parameters=f.parameters or empty)
                for f in functions
            ),
            schema=self._schema(),
            temperature=self.temperature,
            tool_choice="required" if isinstance(choice, _Tool) else choice,
            parallel_calls=self.parallel_tool_calls is not False,
            stop=tuple(filter(None, stops)),
        )

    def _schema(self) -> JsonObject | None:
        if (wanted := self.response_format) is None or wanted.type == "text":
            return None
        return wanted.json_schema.value if wanted.json_schema else {"type": "object"}


def as_answered(message: Message) -> JsonObject:
    """A call's arguments are as the model wrote them, so that the agent meets its mistakes."""
    content = message.content or (None if message.tool_calls else "")
    fields: JsonObject = {"role": "assistant", "content": content}
    if message.reasoning:
        fields["reasoning_content"] = message.reasoning
    if message.tool_calls:
        fields["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    return fields


def _unsupported(param: str, words: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"{param}: {words}", param)
