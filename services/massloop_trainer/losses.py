"""The losses of laid-out windows: supervised, and with a preference over a rival."""

from collections.abc import Sequence
from typing import Any

import torch

from massloop_trainer.passes import MAX_TARGETS, Pass, model_inputs
from massloop_trainer.processes import is_sharded

MASKED = -100


def loss_of(model: Any, one: Pass, device: torch.device) -> torch.Tensor:
    losses = _token_losses(model, one, device)
    return torch.sum(losses * losses.new_tensor(one.weights)).to(device)


def preference_loss(
    model: Any, reference: torch.Tensor, pair: Sequence[Pass], beta: float, device: torch.device
) -> torch.Tensor:
    """The chosen window's supervised loss, and DPO's sigmoid loss with the same weight.

    It is TRL's `loss_type=["sigmoid", "sft"]`. DPOTrainer itself takes neither windows nor passes
    that share a prompt, and would leave out rehearsal. `reference` is the parent's `margin_of`.
    """
    losses = [_token_losses(model, one, device) for one in pair]
    weights = [weight for one in pair for weight in one.weights]
    every = torch.cat(losses)
    preference = -torch.nn.functional.logsigmoid(beta * (_margin(every, pair) - reference))
    supervised = torch.sum(every * every.new_tensor(weights))
    return torch.add(supervised, preference, alpha=sum(weights)).to(device)


@torch.no_grad()
def margin_of(model: Any, pair: Sequence[Pass], device: torch.device) -> torch.Tensor:
    """The log-probability of the chosen reply, less that of the one that lost."""
    return _margin(torch.cat([_token_losses(model, one, device) for one in pair]), pair)


def _margin(losses: torch.Tensor, pair: Sequence[Pass]) -> torch.Tensor:
    signs = [1 if lost else -1 for one in pair for lost in one.rejected]
    return torch.sum(losses * losses.new_tensor(signs))


def _token_losses(model: Any, one: Pass, device: torch.device) -> torch.Tensor:
    inputs = model_inputs(one, device)
    # The two ways gather a sharded head differently, so all processes take the same one.
    if len(one.targets) > MAX_TARGETS or is_sharded(model):
        # TRL's head never holds all the logits, but on a CPU it computes the masked ones too.
        labels = torch.full_like(inputs["input_ids"], MASKED)
        labels[0, one.rows] = labels.new_tensor(one.targets)
        output = model(**inputs, shift_labels=labels, fused_lm_head=True)
        return torch.neg(output.log_probs[0, one.rows])
    rows, repeated = torch.unique(torch.tensor(one.rows), return_inverse=True)
    logits = model(**inputs, logits_to_keep=rows).logits[0]
    return torch.neg(logits.float().log_softmax(-1)[repeated, torch.tensor(one.targets)])
