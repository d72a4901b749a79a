"""An agent's calls, put back together as conversations.

Nothing is known of the agent but its requests. One that repeats a conversation and adds to it goes
on with that conversation. Any other opens a new one, where what it quotes carries no loss. So each
reply is recorded once, after exactly the messages that the model saw.
"""

import json
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count

from massloop.domain.conversation import Conversation, Message, Tool, ToolCall, Turn
from massloop.domain.outside_agent import AGENT


@dataclass
class _Thread:
    tools: tuple[Tool, ...]
    began: int
    quotes: bool
    """Whether it began with earlier replies in it."""
    keys: list[Hashable] = field(default_factory=list)
    """Of the turns that the agent has kept."""
    turns: list[Turn] = field(default_factory=list)

    def is_like(self, other: "_Thread") -> bool:
        first, others = self.turns[0].message, other.turns[0].message
        has_system = "system" in (first.role, others.role)
        return self.tools == other.tools and (first == others or not has_system)


@dataclass
class _Made:
    call: ToolCall
    made: int
    answered: float = math.inf


@dataclass(frozen=True)
class Prompt:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    keys: list[Hashable]
    time: int


class Recording:
    def __init__(self) -> None:
        self.calls: dict[str, _Made] = {}
        self._threads: list[_Thread] = []
        self._replies: dict[Hashable, Message] = {}
        self._clock = count()

    def prompt(self, messages: Sequence[Message], tools: tuple[Tool, ...]) -> Prompt:
        """With earlier replies as they were written. Agents drop reasoning and signatures."""
        time, keys = next(self._clock), [*map(_key, messages)]
        for message in messages:
            if made := self.calls.get(message.tool_call_id):
                made.answered = min(made.answered, time)
        return Prompt(tuple(map(self._replies.get, keys, messages)), tools, keys, time)

    def add(self, prompt: Prompt, reply: Turn) -> None:
        thread = self._continued(prompt)
        if thread is None:
            quotes = any(key in self._replies for key in prompt.keys)
            self._threads.append(thread := _Thread(prompt.tools, prompt.time, quotes))
        thread.turns += [Turn(message=message) for message in prompt.messages[len(thread.keys) :]]
        thread.turns.append(reply)
        thread.keys = [*prompt.keys, _key(reply.message)]
        self._replies[thread.keys[-1]] = reply.message
        time = next(self._clock)
        self.calls |= {call.id: _Made(call, time) for call in reply.message.tool_calls}

    def _continued(self, prompt: Prompt) -> _Thread | None:
        threads = [each for each in self._threads if each.tools == prompt.tools]
        for thread in sorted(threads, key=lambda each: -len(each.keys)):
            size, last = len(thread.keys), thread.turns[-1]
            if prompt.keys[:size] == thread.keys:
                return thread
            # An agent that wanted a call may drop the reply, and complain in its place.
            unusable = not last.supervised or (thread.tools and not last.message.tool_calls)
            complains = [each.role for each in prompt.messages[size - 1 :]] == ["user"]
            if unusable and complains and prompt.keys[: size - 1] == thread.keys[:-1]:
                thread.turns[-1] = last.model_copy(update={"supervised": False, "in_bare": False})
                thread.keys.pop()
                return thread
        return None

    def conversations(self) -> list[Conversation]:
        """In the order in which they began, each named for what it seems to be.

        One that began while a tool call was in hand is that call's subagent. One with the system
        prompt and tools of an earlier one is that one's next part, as after a compaction.
        """
        found: list[tuple[_Thread, Conversation]] = []
        for thread in sorted(self._threads, key=lambda each: each.began):
            like = next((named for other, named in found[::-1] if other.is_like(thread)), None)
            opener = self._opener(thread)
            if opener and not (like and (thread.quotes or opener.answered == math.inf)):
                kind, delegated_by = "subagent", opener.call.id
            else:
                kind, delegated_by = AGENT, like.delegated_by if like else ""
            if like and kind == AGENT:
                agent, parts = like.agent, sum(named.agent == like.agent for _, named in found)
                name = f"{agent}-part-{parts + 1}"
            else:
                number = 1 + len({c.agent for _, c in found if c.agent.startswith(kind)})
                agent = name = f"{kind}-{number}" if found else AGENT
            conversation = Conversation(
                id=name,
                agent=agent,
                delegated_by=delegated_by,
                tools=thread.tools,
                bare_tools=thread.tools,
                turns=tuple(thread.turns),
            )
            found.append((thread, conversation))
        return [conversation for _, conversation in found]

    def _opener(self, thread: _Thread) -> _Made | None:
        """Of the calls in hand, the one whose arguments it was told most of, or else the latest."""
        told = "\n".join(turn.message.content for turn in thread.turns if not turn.sample)

        def quoted(made: _Made) -> tuple[int, int]:
            given = _arguments(made.call)
            values = given.values() if isinstance(given, dict) else ()
            return sum(len(v) for v in values if isinstance(v, str) and v in told), made.made

        in_hand = (one for one in self.calls.values() if one.made < thread.began < one.answered)
        return max(in_hand, key=quoted, default=None)


def _key(message: Message) -> Hashable:
    """Equal for a reply and the agent's copy of it, which may be trimmed or parsed on the way."""
    if message.role != "assistant":
        return message.role, message.content, message.tool_call_id
    calls = ((c.id, c.name, repr(_arguments(c))) for c in message.tool_calls)
    return message.role, message.content.strip(), *calls


def _arguments(call: ToolCall) -> object:
    try:
        return json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments
