"""The form of an assistant's turn, learnt from the chat template.

The grammar and the parser both come from it, so a sampled turn is what the template would render.
"""

import re
from dataclasses import dataclass

from massloop.adapters.models.reply_form import EMPTY_REASONING, Template
from massloop.adapters.models.template import (
    SAMPLE_CALL,
    SAMPLE_QUESTION,
    SAMPLE_TOOL,
    Tokenizer,
    control_tokens,
    render,
)
from massloop.domain.conversation import Message, ToolCall
from massloop.errors import FatalError

_CONTENT, _REASONING = "sample_content", "sample_reasoning"


@dataclass(frozen=True)
class TurnForm:
    opening: str
    closing: str
    """What ends the reasoning. Empty for a model that does not reason."""
    call: tuple[str, str, str]
    """The text before a tool's name, between the name and the arguments, and after them."""
    end_token: int

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "TurnForm":
        tools = (SAMPLE_TOOL,)
        prompt = render(tokenizer, [SAMPLE_QUESTION], tools, generation_prompt=True)
        thinks = Template(tokenizer.chat_template).thinks({})

        def turn(**fields: object) -> str:
            message = Message.model_validate({"role": "assistant", **fields})
            text = render(tokenizer, [SAMPLE_QUESTION, message], tools, generation_prompt=False)
            text = text[len(prompt) :] if text.startswith(prompt) else ""
            empty = None if thinks else EMPTY_REASONING.match(text)
            return text[empty.end() :] if empty else text

        lead, _, ending = turn(content=_CONTENT).partition(_CONTENT)
        reasoned = turn(content=_CONTENT, reasoning=_REASONING).partition(_CONTENT)[0]
        opening, _, closing = reasoned.partition(_REASONING)
        controls = control_tokens(tokenizer)
        # A model that reasons by habit has the tags in its turn even when they are empty.
        if opening + closing != lead or closing.strip() not in controls:
            opening, closing = lead, ""
        parts = (lead, SAMPLE_CALL.name, SAMPLE_CALL.arguments, ending)
        call = re.fullmatch(
            "(.*)".join(map(re.escape, parts)), turn(tool_calls=[SAMPLE_CALL]), re.S
        )
        if not call or ending.strip() not in controls:
            raise FatalError(
                "the embedded engine needs a chat template that writes a call's arguments as JSON. "
                "Start this model with `massloop serve model`, and set model.url."
            )
        return cls(opening, closing, (call[1], call[2], call[3]), controls[ending.strip()])

    @property
    def call_mark(self) -> str:
        """What shows that a call has begun: a tag, or where there is none, its first words."""
        tag = re.search(r"<[^<>]+>|\[[A-Z_]+\]", self.call[0])
        return tag[0] if tag else self.call[0].strip()

    def parse(self, text: str, call_id: str | None) -> Message:
        """With `call_id`, the text may end in a call. Otherwise it is content."""
        text = text.removeprefix(self.opening)
        reasoning = ""
        if self.closing:
            reasoning, _, text = text.partition(self.closing.strip())
            text = text.lstrip("\n")
        message = Message(role="assistant", content=text, reasoning=reasoning.strip("\n"))
        content, begun, rest = text.partition(self.call_mark)
        if call_id is None or not begun:
            return message
        before, between, after = self.call
        rest = rest.removeprefix(before.partition(begun)[2])
        name, _, arguments = rest.removesuffix(after).partition(between)
        call = ToolCall(id=call_id, name=name, arguments=arguments)
        return message.model_copy(update={"content": content.strip(), "tool_calls": (call,)})
