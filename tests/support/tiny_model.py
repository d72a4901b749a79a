"""A tiny model with random weights, made offline and saved as a Hugging Face folder."""

import copy
import shutil
from pathlib import Path

NO_TOOLS = r"""
{%- for message in messages -%}
{{- "<|im_start|>" + message.role + "\n" + message.content + "<|im_end|>\n" -}}
{%- endfor -%}
{{- "<|im_start|>assistant\n" if add_generation_prompt else "" -}}
"""

# As with Qwen3: reasoning shows only after the last user message, and the last turn always has
# the tags, even when they are empty.
DROPS_REASONING = r"""
{%- set seen = namespace(question=-1) -%}
{%- for message in messages -%}
    {%- if message.role == "user" -%}{%- set seen.question = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{%- if tools -%}
    {{- "<|im_start|>system\n" + tools | map("tojson") | join("\n") + "<|im_end|>\n" -}}
{%- endif -%}
{%- for message in messages -%}
    {{- "<|im_start|>" + message.role + "\n" -}}
    {%- if message.role == "assistant" and loop.index0 > seen.question
          and (loop.last or message.reasoning_content) -%}
        {{- "<think>\n" + (message.reasoning_content or "") + "\n</think>\n\n" -}}
    {%- endif -%}
    {{- message.content -}}
    {%- for call in message.tool_calls or [] -%}
        {{- "\n" if message.content or not loop.first else "" -}}
        {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
        {{- call.function.arguments | tojson + "}\n</tool_call>" -}}
    {%- endfor -%}
    {{- "<|im_end|>\n" -}}
{%- endfor -%}
{{- "<|im_start|>assistant\n" if add_generation_prompt else "" -}}
{{- "<think>\n\n</think>\n\n" if add_generation_prompt and enable_thinking is false else "" -}}
"""

CORPUS = ['system user assistant tool {"name": "write_file", "arguments": {"path": "a.txt"}} the']


def make_tiny_model(folder, template="no_tools", seed=0, head_dim=8) -> Path:
    """`no_tools` is shaped like SmolLM2, and `drops_reasoning` like Qwen3."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast, Qwen3Config
    from transformers.utils import logging

    logging.disable_progress_bar()
    source, kind, tags = {
        "no_tools": (NO_TOOLS, LlamaConfig, []),
        "drops_reasoning": (
            DROPS_REASONING,
            Qwen3Config,
            ["<think>", "</think>", "<tool_call>", "</tool_call>"],
        ),
    }[template]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(CORPUS, trainer)
    backend.add_tokens(tags)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        chat_template=source.strip(),
    )
    config = kind(
        vocab_size=len(tokenizer),
        hidden_size=4 * head_dim,
        intermediate_size=8 * head_dim,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=head_dim,
        max_position_embeddings=4096,
        initializer_range=0.2,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def make_adapter(model, folder, seed=0, **options) -> Path:
    """A random PEFT LoRA for the model of that name or folder, strong enough to show."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    options = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", **options}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        adapted = get_peft_model(base, LoraConfig(init_lora_weights=False, **options))
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return Path(folder)


_SIZES = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32}
_SIZES |= {"initializer_range": 0.1, "pad_token_id": 0, "bos_token_id": None, "eos_token_id": 2}
_DELTA = {"layer_types": ["linear_attention", "full_attention"]}
_DELTA |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
_DELTA |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_SHARED = _EXPERTS | {"shared_expert_intermediate_size": 32}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 8, "mamba_chunk_size": 16}
_VISION = {"depth": 1, "num_heads": 2, "hidden_size": 32, "intermediate_size": 32}
_VISION |= {"out_hidden_size": 64, "num_position_embeddings": 4, "patch_size": 2}
ARCHITECTURES = {
    "qwen3": _SIZES,
    "qwen3_moe": _SIZES | _EXPERTS,
    "qwen3_5": {"text_config": _SIZES | _DELTA, "vision_config": _VISION},
    "qwen3_5_moe": {"text_config": _SIZES | _DELTA | _SHARED, "vision_config": _VISION},
    "qwen3_next": _SIZES | _DELTA | _SHARED,
    "falcon_h1": _SIZES | _MAMBA | {"mamba_d_ssm": 128},
    "lfm2": _SIZES | {"layer_types": ["conv", "full_attention"]},
}


def make_architecture(kind, tokenizer, folder) -> Path:
    """A real family, as the class that its checkpoints name, with the tokenizer in that folder."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(ARCHITECTURES[kind]))
    auto = transformers.AutoModelForCausalLM
    if "vision_config" in ARCHITECTURES[kind]:
        auto = transformers.AutoModelForImageTextToText
    shutil.copytree(tokenizer, folder, ignore=shutil.ignore_patterns("model.*"))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        auto.from_config(config).save_pretrained(folder)
    return Path(folder)
