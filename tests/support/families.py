"""Model folders with real chat templates, which TRL installs, and a recorded conversation.

Their tokenizers are made up: a token for each byte, and for each tag that the real one has.
"""

import json
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from massloop.adapters.models.vllm import vllm_command
from massloop.domain.conversation import Message, Tool, ToolCall
from massloop.domain.settings import Settings


@dataclass(frozen=True)
class Family:
    tool: str
    reasoning: str | None
    thinks: bool
    """With the template's defaults."""
    stop: str = "<|im_end|>"
    """The token that ends a call's turn."""


GLM = Family("glm47", "glm47", True, "<|observation|>")
GEMMA = Family("gemma4", "gemma4", False, "<|tool_response>")
LLAMA = Family("llama3_json", None, False, "<|eot_id|>")
FAMILIES = {
    "qwen2_5": Family("hermes", None, False),
    "qwen3": Family("hermes", "qwen3", True),
    "qwen3_instruct_2507": Family("hermes", None, False),
    "qwen3_instruct_2507_v2": Family("hermes", "qwen3", False),
    "qwen3_thinking_2507": Family("hermes", "qwen3", True),
    "qwen3_coder": Family("qwen3_coder", None, False),
    "qwen3_coder_next": Family("qwen3_coder", None, False),
    "qwen3_5_nothink": Family("qwen3_coder", "qwen3", False),
    "qwen3_5_think": Family("qwen3_coder", "qwen3", True),
    "qwen3_6": Family("qwen3_coder", "qwen3", True),
    "qwen3_8": Family("qwen3_coder", "qwen3", True),
    "nemotron_3_nano": Family("qwen3_coder", "qwen3", True),
    **dict.fromkeys(("glm4moe", "glm4_7", "glm5", "glm5_3"), GLM),
    **dict.fromkeys(("gemma4", "gemma4_v10"), GEMMA),
    **dict.fromkeys(("llama3_1", "llama3_2"), LLAMA),
    "gptoss": Family("openai", "openai_gptoss", True, "<|call|>"),
    "mistral_medium_3_5": Family("mistral", "mistral", False, "</s>"),
    "deepseekv4_1_flash": Family(
        "deepseek_v41", "deepseek_v41", True, "<\uff5cend▁of▁sentence\uff5c>"
    ),
}
# In llama.cpp's models/templates, which MASSLOOP_TEST_TEMPLATES may name.
FURTHER = {
    "Qwen-QwQ-32B": Family("hermes", "qwen3", False),
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": Family("hermes", None, False),
    "meta-llama-Llama-3.3-70B-Instruct": LLAMA,
    "mistralai-Mistral-Nemo-Instruct-2407": Family("mistral", None, False, "</s>"),
    "unsloth-mistral-Devstral-Small-2507": Family("mistral", None, False, "</s>"),
    "moonshotai-Kimi-K2": Family("kimi_k2", None, False),
    "Kimi-K3": Family("kimi_k3", "kimi_k3", True, "<|end_of_msg|>"),
    "MiniMax-M2": Family("minimax_m2", "minimax_m2", True, "[e~["),
    "deepseek-ai-DeepSeek-V4": Family(
        "deepseek_v4", "deepseek_v4", False, "<\uff5cend▁of▁sentence\uff5c>"
    ),
}

_TAG = re.compile(
    r"<[|\uff5c][\w▁\"]+[|\uff5c]?>|<\w+\|>|\[/?[A-Z_]{4,}\]|\[e~\["
    r"|</?(?:think|tool_call|tool_response|arg_key|arg_value|minimax:tool_call)>"
)
WRITE = Tool(
    name="write_file",
    description="Writes a file.",
    parameters={
        "type": "object",
        "properties": {
            "append": {"type": "boolean", "description": "Whether to add to it."},
            "content": {"type": "string", "description": "Its text.", "maxLength": 60},
            "lines": {"type": "array", "items": {"type": "integer"}, "description": "Where."},
            "mode": {"type": "string", "enum": ["text", "code"], "description": "Its kind."},
        },
        "required": ["content"],
        "additionalProperties": False,
    },
)


def template_of(name):
    if name in FURTHER:
        return Path(os.environ["MASSLOOP_TEST_TEMPLATES"], f"{name}.jinja").read_text()
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def make_family(folder, name) -> Path:
    """With no weights."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    source = template_of(name)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    stop = (FAMILIES | FURTHER).get(name, LLAMA).stop
    backend.add_special_tokens(["<s>", "<|python_tag|>", stop])
    backend.add_tokens(sorted(set(_TAG.findall(source))))
    folder.mkdir(parents=True)
    backend.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": stop}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(source)
    (folder / "config.json").write_text('{"vocab_size": 512}')
    return folder


def parsing_of(folder, *extra, training=True):
    """What `serve model` tells vLLM: its parsers, the template's options and the plugin's forms."""
    settings = {"model": {"name": str(folder)}, "training": {"enabled": training}}
    argv, environment = vllm_command(Settings(**settings), "127.0.0.1", 1, folder, extra=extra)
    flags = dict(pairwise(argv))
    forms = json.loads(environment.get("MASSLOOP_REPLY_FORMS", "{}"))
    return {
        "tool": forms.get("parser") or flags.get("--tool-call-parser"),
        "reasoning": flags.get("--reasoning-parser"),
        "options": json.loads(flags.get("--default-chat-template-kwargs", "{}")),
        "forms": forms,
    }


def recorded(calls, *, thinks):
    """A question, and then for each call its reasoning, the call and its result."""
    messages = [Message(role="system", content="Be brief."), Message(role="user", content="Go.")]
    for n in range(calls):
        arguments = {"append": True, "content": f'print("é <b>")\n{n}', "lines": [1, 2]}
        arguments = {"content": f"Part {n}", "mode": "text"} if n % 2 else arguments
        text = json.dumps(arguments, ensure_ascii=False)
        call = ToolCall(id=f"call{n:05}", name=WRITE.name, arguments=text)
        reasoning = f"Step {n} is next.\nSo write it." if thinks else ""
        messages.append(Message(role="assistant", reasoning=reasoning, tool_calls=(call,)))
        messages.append(Message(role="tool", content=f"Wrote {n}.", tool_call_id=call.id))
    return messages
