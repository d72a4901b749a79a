"""Holds a model in training to the base's own replies to varied prompts, by a KL term.

The base's likeliest tokens are noted as it replies, so no second model is kept in memory.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from massloop.adapters.models.template import Tokenizer
from massloop_trainer.retention.prompts import prompts
from massloop_trainer.retention.replies import Reply, encode_prompt, reply_to

REPLY_TOKENS = 16
WEIGHT = 4.0
PER_PASS = 8
MIN_REST = 1e-6


@dataclass(frozen=True)
class Rehearsal:
    replies: list[Reply]
    per_step: int

    @classmethod
    def of(
        cls, base: Any, tokenizer: Tokenizer, per_step: int, steps: int, seed: int
    ) -> "Rehearsal":
        asked = [
            encode_prompt(tokenizer, text, thinking=place % 2 == 1)
            for place, text in enumerate(prompts(per_step * steps, seed))
        ]
        return cls(reply_to(base, tokenizer, asked, REPLY_TOKENS), per_step)

    def passes(self, step: int, rank: int, processes: int) -> list[list[Reply]]:
        """One process's share of a step. The replies take turns, so a resume needs no state."""
        turns = range(step * self.per_step, (step + 1) * self.per_step)[rank::processes]
        share = [self.replies[turn % len(self.replies)] for turn in turns]
        return [share[start : start + PER_PASS] for start in range(0, len(share), PER_PASS)]

    def loss(self, model: Any, replies: list[Reply], device: torch.device) -> torch.Tensor:
        """These replies' part of the step's mean."""
        return WEIGHT * divergences(model, replies, device).sum() / self.per_step


def divergences(model: Any, replies: list[Reply], device: torch.device) -> torch.Tensor:
    """KL(base || model) for each reply, as a mean over its tokens. Unlikely tokens count as one."""
    # Padding comes last, so no token that counts can see it.
    rows = [torch.tensor(reply.prompt + reply.tokens[:-1]) for reply in replies]
    tokens = pad_sequence(rows, batch_first=True).to(device)
    skipped = min(len(reply.prompt) for reply in replies) - 1
    kept = torch.arange(skipped, tokens.shape[1])
    logits = model(input_ids=tokens, use_cache=False, logits_to_keep=kept).logits
    means = []
    for reply, row in zip(replies, logits.unbind(), strict=True):
        predicting = row.narrow(0, len(reply.prompt) - 1 - skipped, len(reply.tokens))
        noted, ids = (
            torch.stack(part).to(row.device) for part in zip(*reply.likeliest, strict=True)
        )
        base, now = _with_rest(noted), _with_rest(predicting.float().log_softmax(-1).gather(1, ids))
        means.append((base.exp() * (base - now)).sum(1).mean())
    return torch.stack(means).to(device)


def _with_rest(logprobs: torch.Tensor) -> torch.Tensor:
    rest = (1 - logprobs.exp().sum(1, keepdim=True)).clamp(min=MIN_REST)
    return torch.cat([logprobs, rest.log()], dim=1)
