"""Conversations as a model reads them, alike in the embedded engine, in training and on vLLM."""

import json
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

from jinja2 import Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from massloop.adapters.models.wire import map_text, message_json, tool_json
from massloop.domain.conversation import Message, Tool, ToolCall
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError

Tokenizer: TypeAlias = Any
"""A fast Hugging Face tokenizer."""

TOOLS_TEMPLATE = Path(__file__).with_name("tools.jinja")
CHATML_TOKENS = ("<|im_start|>", "<|im_end|>")

# A conversation whose parts can be found again in whatever a template makes of it.
SAMPLE_TOOL = Tool(
    name="sample_tool",
    description="sample_description",
    parameters={"type": "object", "properties": {"key": {"type": "string"}}},
)
SAMPLE_QUESTION = Message(role="user", content="sample_question")
SAMPLE_CALL = ToolCall(id="sample123", name=SAMPLE_TOOL.name, arguments='{"key": "sample_value"}')

# Unicode keeps this code point for a program's own use, so text has no business holding it.
_BREAK = "\ufdd0"


def load_tokenizer(name: str, revision: str | None = None) -> Tokenizer:
    """The model's tokenizer, with our template if its own does not show tools and their calls."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    except (OSError, ValueError) as error:
        raise FatalError(
            f"cannot load the model {name}: {str(error).splitlines()[0]} "
            "Set model.name to a folder or to a name on the Hugging Face hub."
        ) from error
    own = tokenizer.chat_template or ""
    tokenizer.chat_template = choose_template(name, own, list(tokenizer.get_added_vocab()))
    return tokenizer


def choose_template(name: str, own: str | dict[str, str], added_tokens: Sequence[str]) -> str:
    """The text of the template to use for a model. Needs no Transformers."""
    if isinstance(own, dict):
        own = own.get("tool_use") or own.get("default", "")
    if _renders_tools(own):
        return own
    if not set(CHATML_TOKENS) <= set(added_tokens):
        raise FatalError(
            f"the chat template of {name} does not show tools, and massloop's own needs the ChatML "
            f"tokens {' and '.join(CHATML_TOKENS)}. Choose a model that was made to call tools."
        )
    return TOOLS_TEMPLATE.read_text()


def _renders_tools(source: str) -> bool:
    messages = (SAMPLE_QUESTION, Message(role="assistant", tool_calls=(SAMPLE_CALL,)))
    text = render_source(source, messages, {}, generation_prompt=False)
    return SAMPLE_TOOL.description in text and "sample_value" in text


def render_source(
    source: str, messages: Sequence[Message], options: JsonObject, *, generation_prompt: bool
) -> str:
    """With the sample tool, and without Transformers. Empty if the template refuses."""
    variables = options | {"tools": [tool_json(SAMPLE_TOOL)]}
    try:
        return _compiled(source).render(
            variables, messages=[*map(_fields, messages)], add_generation_prompt=generation_prompt
        )
    except Exception:  # A template is a program, and refuses with any error it likes.
        return ""


@lru_cache(maxsize=4)
def _compiled(source: str) -> Template:
    """As Transformers sets templates up."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals.update(strftime_now=str, bos_token="", eos_token="")
    source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
    return environment.from_string(re.sub(r"(\{%-?\s*)endgeneration", r"\1endif", source))


def _fields(message: Message) -> JsonObject:
    fields = message_json(message, parse_arguments=True)
    # The name in gpt-oss's template, which refuses a call that has text as well.
    if message.reasoning and not (message.content and message.tool_calls):
        fields["thinking"] = message.reasoning
    return fields


def template_options(model: ModelSettings) -> JsonObject:
    """The variables that `extra_body` has vLLM give the template."""
    given, effort = map(model.extra_body.get, ("chat_template_kwargs", "reasoning_effort"))
    implied: JsonObject = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    return (implied if effort else {}) | (given if isinstance(given, dict) else {})


def render(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    *,
    generation_prompt: bool,
) -> str:
    """For reading. Tokenizing this would turn text that spells a special token into that token."""
    return _render(tokenizer, messages, tools, str, add_generation_prompt=generation_prompt)


def encode(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    *,
    generation_prompt: bool,
    options: JsonObject | None = None,
) -> list[int]:
    """The tokens of `render`. Only the template can write a special token.

    `options` are the template's own variables, such as `enable_thinking`.
    """
    variables = (options or {}) | {"add_generation_prompt": generation_prompt}
    return _encode(tokenizer, messages, tools, **variables)


def encode_open(tokenizer: Tokenizer, messages: Sequence[Message]) -> list[int]:
    """The same, up to the last token of the last message's own text."""
    return _encode(tokenizer, messages, (), continue_final_message=True)


def _encode(
    tokenizer: Tokenizer, messages: Sequence[Message], tools: Sequence[Tool], **variables: object
) -> list[int]:
    starts = _control_token_starts(tokenizer)
    text = _render(
        tokenizer, messages, tools, lambda s: starts.sub(rf"\g<0>{_BREAK}", s), **variables
    )
    parts = tokenizer(text.split(_BREAK), add_special_tokens=False, verbose=False)["input_ids"]
    return [token for part in parts for token in part]


def control_tokens(tokenizer: Tokenizer) -> dict[str, int]:
    """Special tokens, and tags such as Qwen's <tool_call> that are single tokens too."""
    return {
        token.content: number
        for number, token in tokenizer.added_tokens_decoder.items()
        if token.special or re.fullmatch(r"<.+>", token.content)
    }


@lru_cache(maxsize=4)
def _control_token_starts(tokenizer: Tokenizer) -> re.Pattern[str]:
    names = [name for name in control_tokens(tokenizer) if len(name) > 1]
    return re.compile("|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names))


def _render(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    tools: Sequence[Tool],
    change: Callable[[str], str],
    **variables: object,
) -> str:
    text: str = tokenizer.apply_chat_template(
        [map_text(_fields(message), change) for message in messages],
        tools=[map_text(tool_json(tool), change) for tool in tools] or None,
        tokenize=False,
        **variables,
    )
    return text
