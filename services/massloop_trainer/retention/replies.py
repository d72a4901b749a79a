"""Short greedy replies from the model in training, with no server."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from massloop.adapters.gpus.memory import RECURRENT_BATCH
from massloop.adapters.models.template import Tokenizer
from massloop_trainer.processes import is_sharded

BATCH = 100
LIKELIEST = 32


@dataclass
class Reply:
    prompt: list[int]
    tokens: list[int] = field(default_factory=list)
    likeliest: list[tuple[torch.Tensor, torch.Tensor]] = field(default_factory=list)
    """For each token, the log-probabilities and ids of the likeliest in its place."""


def encode_prompt(tokenizer: Tokenizer, text: str, *, thinking: bool) -> list[int]:
    rendered = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}],
        add_generation_prompt=True,
        tokenize=False,
        enable_thinking=thinking,
    )
    return list(tokenizer(rendered, add_special_tokens=False)["input_ids"])


@torch.no_grad()
def reply_to(
    model: Any,
    tokenizer: Tokenizer,
    prompts: list[list[int]],
    max_tokens: int,
    is_enough: Callable[[int, list[int]], bool] = lambda *_: False,
) -> list[Reply]:
    """A reply ends with its turn, or once `is_enough` of its prompt's place and its tokens."""
    listed = model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])}
    replies = [Reply(prompt) for prompt in prompts]
    ordered = sorted(range(len(prompts)), key=lambda place: len(prompts[place]))
    kinds = getattr(model.config.get_text_config(), "layer_types", None) or ()
    batch = RECURRENT_BATCH if "linear_attention" in kinds else BATCH
    for start in range(0, len(ordered), batch):
        places = ordered[start : start + batch]
        rows = [torch.tensor(prompts[place]) for place in places]
        tokens = pad_sequence(rows, batch_first=True, padding_side="left")
        mask = pad_sequence([*map(torch.ones_like, rows)], batch_first=True, padding_side="left")
        cache = None
        for _ in range(max_tokens):
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            output = model(
                input_ids=tokens.to(model.device),
                attention_mask=mask.to(model.device),
                position_ids=positions.to(model.device),
                cache=cache,
                use_cache=True,
                # Given as a count, it has PyTorch copy a frozen output head for each row.
                logits_to_keep=torch.tensor([tokens.shape[1] - 1]),
            )
            logprobs, ids = output.logits[:, -1].float().log_softmax(-1).topk(LIKELIEST)
            if is_sharded(model):
                # Were two processes to round differently, one would stop while the other waited.
                for part in (logprobs, ids):
                    torch.distributed.broadcast(part, 0)
            logprobs, ids, going = logprobs.cpu(), ids.cpu(), []
            for row, place in enumerate(places):
                reply = replies[place]
                reply.tokens.append(int(ids[row, 0]))
                reply.likeliest.append((logprobs[row], ids[row]))
                if reply.tokens[-1] not in ends and not is_enough(place, reply.tokens):
                    going.append(row)
            if not going:
                break
            cache = output.cache
            if len(going) < len(places):
                cache.reorder_cache(torch.tensor(going))
            tokens, places = ids[going, :1], [places[row] for row in going]
            mask = pad(mask[going], (0, 1), value=1)
    return replies
