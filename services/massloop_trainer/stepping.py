"""TRL's trainer, with the loss as a mean per window and not per token of a step."""

from pathlib import Path
from typing import Any

import torch
from trl import SFTTrainer

from massloop.errors import FatalError
from massloop_trainer.adapters import WEIGHTS_FILE
from massloop_trainer.batches import Batch
from massloop_trainer.checkpoints import save_weights
from massloop_trainer.passes import MAX_TARGETS, Pass, model_inputs

MASKED = -100


def loss_of(model: Any, one: Pass, device: torch.device) -> torch.Tensor:
    inputs = model_inputs(one, device)
    losses: torch.Tensor
    if len(one.targets) > MAX_TARGETS:
        # TRL's head never holds all the logits, but on a CPU it computes the masked ones too.
        labels = torch.full_like(inputs["input_ids"], MASKED)
        labels[0, one.rows] = labels.new_tensor(one.targets)
        losses = -model(**inputs, shift_labels=labels, fused_lm_head=True).log_probs[0, one.rows]
    else:
        rows, repeated = torch.unique(torch.tensor(one.rows), return_inverse=True)
        logits = model(**inputs, logits_to_keep=rows).logits[0]
        losses = -logits.float().log_softmax(-1)[repeated, torch.tensor(one.targets)]
    return torch.sum(losses * losses.new_tensor(one.weights)).to(device)


class WindowTrainer(SFTTrainer):  # type: ignore[misc]
    def training_step(self, model: Any, inputs: Batch, *_: Any) -> torch.Tensor:
        """A pass at a time, so that memory does not grow with the windows of a step."""
        *earlier, last = (Batch(passes=[one]) for one in inputs["passes"])
        step = super().training_step
        # Processes differ in their number of passes, and must meet once a step.
        with self.accelerator.no_sync(model):
            losses = [step(model, each) for each in earlier]
        return torch.stack([*losses, step(model, last)]).sum()

    def compute_loss(self, model: Any, inputs: Batch, **_: Any) -> torch.Tensor:
        loss = torch.stack(
            [loss_of(model, one, self.args.device) for one in inputs["passes"]]
        ).sum()
        if not loss.isfinite():
            raise FatalError(
                f"the loss is {loss.item()} after {self.state.global_step} steps. "
                "Start a run with a lower training.learning_rate."
            )
        return loss

    def save_model(self, output_dir: str, **_: Any) -> None:
        """The LoRA alone: the rest is the same in every checkpoint, or holds local paths."""
        Path(output_dir).mkdir(exist_ok=True)
        if self.args.should_save:
            save_weights(self.model, Path(output_dir) / WEIGHTS_FILE)

    def _save_checkpoint(self, *given: Any, **named: Any) -> None:
        """It is whole, with every process's random state, before it is reported."""
        super()._save_checkpoint(*given, **named)
        self.accelerator.wait_for_everyone()

    def create_model_card(self, **_: Any) -> None:
        """TRL would write one at every checkpoint."""

    def _send_telemetry(self) -> None:
        """TRL would tell its makers about each run."""
