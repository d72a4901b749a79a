"""Follows the trainer: reports its steps, and keeps the best weights across a resume."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import TrainerCallback

from massloop_trainer.spec import CHECKPOINT_FILE, CHECKPOINT_FORMAT, Progress, Spec, Step

# Validations are reported too, and at most as often, so a run has at most twice this many reports.
REPORTS = 25
KEPT = "kept"


def save_weights(model: torch.nn.Module, path: Path) -> None:
    # Left to decide on the embeddings, PEFT asks the hub about the base model.
    save_file(get_peft_model_state_dict(model, save_embedding_layers=False), path)


class Checkpointer(TrainerCallback):  # type: ignore[misc]
    """The kept step has the lowest validation loss. With no validation it is the last.

    Its weights travel inside each checkpoint, so one checkpoint is all that a resume needs.
    Only the first process has a checkpointer.
    """

    def __init__(self, spec: Spec, say: Callable[[Progress], None]) -> None:
        self._spec = spec
        self._say = say
        self._folder = spec.output / KEPT
        self._record = self._folder / "step.json"
        self.weights = self._folder / "weights.safetensors"
        self._losses: list[float] = []
        self._validation_loss: float | None = None
        self._checkpoint: Path | None = None
        if spec.checkpoint and (spec.checkpoint / KEPT).exists():
            shutil.copytree(spec.checkpoint / KEPT, self._folder)

    def kept(self) -> Step:
        return Step.model_validate_json(self._record.read_bytes())

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        state.log_history.clear()  # It holds times, and would grow in every checkpoint.
        logs = given["logs"]
        if "loss" in logs:
            self._losses.append(logs["loss"])
            if state.global_step == state.max_steps and not control.should_evaluate:
                self._keep(given["model"], state.global_step)
        if "eval_loss" in logs:
            self._validation_loss = logs["eval_loss"]
            best = self.kept().validation_loss if self._record.exists() else None
            if best is None or logs["eval_loss"] < best:
                self._keep(given["model"], state.global_step)

    def on_save(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._checkpoint = self._spec.output / f"checkpoint-{state.global_step}"
        (self._checkpoint / CHECKPOINT_FILE).write_bytes(CHECKPOINT_FORMAT)
        if self._folder.exists():
            shutil.copytree(self._folder, self._checkpoint / KEPT)

    # No hook comes after a step's validation and saving, so the next hook reports it.
    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._report(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._report(state.global_step)

    def _step(self, step: int) -> Step:
        return Step(step=step, loss=fmean(self._losses), validation_loss=self._validation_loss)

    def _keep(self, model: torch.nn.Module, step: int) -> None:
        self._folder.mkdir(exist_ok=True)
        save_weights(model, self.weights)
        self._record.write_text(self._step(step).to_json())

    def _report(self, step: int) -> None:
        training = self._spec.training
        stride = math.ceil(training.steps / REPORTS)
        validated = self._validation_loss is not None and training.validate_every >= stride
        if self._losses and (self._checkpoint or validated or step % stride == 0):
            self._say(Progress(at=self._step(step), checkpoint=self._checkpoint))
            self._losses.clear()
        self._validation_loss = self._checkpoint = None
