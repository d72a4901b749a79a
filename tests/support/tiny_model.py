"""A tiny model with random weights, made offline and saved as a Hugging Face folder."""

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
