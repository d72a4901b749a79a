"""What a chat template writes for a reply, found by giving it sample conversations."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from massloop.adapters.models.template import (
    SAMPLE_CALL,
    SAMPLE_QUESTION,
    SAMPLE_TOOL,
    render_source,
)
from massloop.domain.conversation import Message, ToolCall
from massloop.domain.documents import JsonObject

_CONTENT, _REASONING = "sample_content", "sample_reasoning"
_THINK, _THOUGHT = "<think>", "</think>"
EMPTY_REASONING = re.compile(rf"\s*{_THINK}\s*{_THOUGHT}\s*")


@dataclass(frozen=True)
class ReplyForm:
    """The fixed text around what a model chooses, from its prompt to its end-of-turn token."""

    opening: str | None
    """Before the reasoning, which ends with </think>. None if there is no reasoning."""
    before_text: str
    before_calls: str
    call: tuple[str, str, str]
    """Before a tool's name, between that and the arguments, and after them."""
    between_calls: str | None
    """None if a reply holds one call."""
    argument: tuple[str, str, str] | None
    """The same three around a key and its value. None if the arguments are one JSON object."""
    booleans: tuple[str, str]
    """False and true, as such a value."""


@dataclass(frozen=True)
class Template:
    source: str

    def prompt(self, options: JsonObject) -> str:
        return self._render([], options, generation_prompt=True)

    def sample_call(self) -> str:
        """A turn that reasons and calls a tool, with the start of its prompt left off."""
        turn = Message(role="assistant", reasoning=_REASONING, tool_calls=(SAMPLE_CALL,))
        text = self._render([turn], {"enable_thinking": True})
        return text.rpartition(SAMPLE_QUESTION.content)[2]

    def can_reason(self) -> bool:
        opens = self.prompt({"enable_thinking": True}).rstrip().endswith(_THINK)
        return opens or _REASONING in self.sample_call()

    def thinks(self, options: JsonObject) -> bool:
        """Whether a reply begins with reasoning.

        Some templates of models that never reason can still show reasoning. So a template with
        no switch is believed only if its prompt opens the reasoning, or the options ask for it.
        """
        prompt = self.prompt(options)
        if prompt.rstrip().endswith(_THINK):
            return True
        on, off = (self.prompt(options | {"enable_thinking": each}) for each in (True, False))
        if on != off:
            return prompt == on
        return options.get("enable_thinking") is True and self.can_reason()

    def form(self, options: JsonObject) -> ReplyForm | None:
        """None unless reasoning is in <think>, and arguments are JSON or each in its own tags."""
        prompt, thinks = self.prompt(options), self.thinks(options)
        # Some prompts end with tags that a finished turn does not have.
        stem = re.sub(rf"{_THINK}\s*({_THOUGHT}\s*)?$", "", prompt)
        opening = "" if prompt != stem else f"{_THINK}\n"

        def turn(*calls: ToolCall) -> str:
            nonlocal opening
            content, reasoning = "" if calls else _CONTENT, _REASONING if thinks else ""
            said = Message(role="assistant", content=content, reasoning=reasoning, tool_calls=calls)
            text = self._render([said], options)
            text = text.removeprefix(prompt if text.startswith(prompt) else stem)
            if not thinks:
                empty = EMPTY_REASONING.match(text)
                return text[empty.end() :] if empty else text
            if _REASONING not in text:
                return f"\n\n{text}"  # The template does not say, and this is what such models do.
            opening = text.partition(_REASONING)[0]
            return text.partition(_THOUGHT)[2]

        before_text, _, ending = turn().partition(_CONTENT)

        def calls(*arguments: str) -> str:
            made = (SAMPLE_CALL.model_copy(update={"arguments": each}) for each in arguments)
            return turn(*made).removesuffix(ending)

        two = '{"key_a": "value_a", "key_b": "value_b"}'
        call = calls(two).lstrip()
        before_calls = calls(two).removesuffix(call)
        twice = _between(calls(two, two).lstrip(), call, call)
        argument, booleans = None, ("false", "true")
        if not (around := _between(call, SAMPLE_TOOL.name, two)):
            parts = _between(call, SAMPLE_TOOL.name, "key_a", "value_a", "key_b", "value_b")
            if not parts or "<" not in parts[1]:
                return None
            start = parts[1][parts[1].rindex("<") :]
            argument = (start, parts[2], end := parts[3].removesuffix(start))
            around = (parts[0], parts[1].removesuffix(start), parts[5].removeprefix(end))
            booleans = ("False", "True") if "True" in calls(json.dumps({"a": True})) else booleans
        return ReplyForm(
            opening=opening if thinks else None,
            before_text=before_text,
            before_calls=before_calls,
            call=(around[0], around[1], around[2]),
            between_calls=twice[1] if twice else None,
            argument=argument,
            booleans=booleans,
        )

    def _render(
        self, replies: Sequence[Message], options: JsonObject, generation_prompt: bool = False
    ) -> str:
        messages = [SAMPLE_QUESTION, *replies]
        return render_source(self.source, messages, options, generation_prompt=generation_prompt)


def _between(text: str, *parts: str) -> tuple[str, ...] | None:
    """What stands before, between and after the parts."""
    found = re.fullmatch("(.*?)" + "(.*?)".join(map(re.escape, parts)) + "(.*)", text, re.S)
    return found.groups() if found else None
