"""One cycle: a fresh LoRA on the merged parent, trained by TRL, and stacked on the parent's."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from massloop.core.dataset import WINDOWS_FILE
from massloop.errors import FatalError
from massloop.models.template import load_tokenizer
from massloop_trainer import adapters
from massloop_trainer.base import (
    Hardware,
    choose_hardware,
    join_processes,
    linear_layers,
    load_base,
    save_base,
    weights_digest,
)
from massloop_trainer.checkpoints import Keeper, save_weights
from massloop_trainer.sampling import Place, draw, index_windows, read_window
from massloop_trainer.spec import Progress, Spec, Trained

MERGED_BASE = "./base"
"""Where an export puts it. Under the original's name, PEFT would load the wrong weights."""
MASKED = -100
MAX_LOGIT_ROWS = 512


def fit(spec: Spec, say: Callable[[Progress], None]) -> Trained | None:
    """Of several processes, only the first reports and has a result."""
    training = spec.training
    windows = spec.dataset / WINDOWS_FILE
    places = index_windows(windows)
    count = training.steps * training.windows_per_step
    drawn = draw(places, count, training.orchestrator_share, spec.seed)
    validation = [place for place in places if place.split == "validation"]

    hardware = choose_hardware(training.device)
    first = join_processes(spec.processes, hardware, spec.output.absolute() / "meeting") == 0
    source = (str(spec.merged), None) if spec.merged else (spec.base, spec.revision)
    model, tokenizer = load_base(*source, hardware), load_tokenizer(*source)
    layers = linear_layers(model)
    parents = [adapters.read_adapter(spec.parent)] if spec.parent else []
    for parent in parents:
        adapters.merge(parent, layers)
    merged = spec.output / "base" if spec.merge else None
    if merged and first:
        save_base(model, *source, merged)
        source, parents = (str(merged), None), []
    base_digest = weights_digest(*source) if first else ""

    keeper = Keeper(spec, say) if first else None
    trainer = WindowTrainer(
        model=model,
        args=_arguments(spec, hardware, validates=bool(validation)),
        peft_config=LoraConfig(
            task_type="CAUSAL_LM",
            r=training.rank,
            lora_alpha=training.alpha,
            lora_dropout=training.dropout,
            target_modules=list(layers),
        ),
        processing_class=tokenizer,
        train_dataset=_steps(drawn, training.windows_per_step, spec.processes),
        eval_dataset=_steps(validation, 1, 1) if validation else None,
        data_collator=partial(_collate, windows),
        callbacks=[keeper] if keeper else [],
    )
    trainer.train(resume_from_checkpoint=str(spec.checkpoint) if spec.checkpoint else None)
    if spec.processes > 1:
        torch.distributed.destroy_process_group()
    if keeper is None:
        return None

    learnt = adapters.read_weights(keeper.weights, training.alpha / training.rank)
    stacked = adapters.stack([*parents, learnt])
    folder = spec.output / "adapter"
    named = (MERGED_BASE, None) if spec.merged or merged else (spec.base, spec.revision)
    adapters.write_adapter(stacked, folder, *named)
    rank = adapters.rank_of(stacked)
    return Trained(
        adapter=folder,
        merged=merged,
        rank=rank,
        base=base_digest,
        kept=keeper.kept(),
        gpu=hardware.gpu,
    )


def _arguments(spec: Spec, hardware: Hardware, validates: bool) -> SFTConfig:
    training = spec.training
    return SFTConfig(
        output_dir=str(spec.output),
        seed=spec.seed,
        use_cpu=not hardware.gpu,
        bf16=hardware.bf16,
        activation_checkpointing=hardware.gpu,
        dataloader_pin_memory=hardware.gpu,
        # One window a pass needs no padding, and makes each window weigh the same.
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=math.ceil(training.windows_per_step / spec.processes),
        ddp_find_unused_parameters=False,
        max_steps=training.steps,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        optim="adamw_torch_fused",
        learning_rate=training.learning_rate,
        adam_beta1=training.betas[0],
        adam_beta2=training.betas[1],
        warmup_steps=training.warmup_steps,
        # Unlike plain `cosine_with_min_lr`, this does not spend the first step at a rate of 0.
        lr_scheduler_type="cosine_warmup_with_min_lr",
        lr_scheduler_kwargs={"min_lr_rate": training.final_rate},
        eval_strategy="steps" if validates else "no",
        eval_steps=training.validate_every,
        prediction_loss_only=True,
        save_steps=training.save_every,
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
    )


def _steps(places: list[Place], per_step: int, processes: int) -> Dataset:
    """Every process needs as many windows, so a step is filled up with some that weigh nothing."""
    filled = processes * math.ceil(per_step / processes)
    rows = [
        {
            "offset": places[start + n % per_step].offset,
            "weight": (n < per_step) * filled / per_step,
        }
        for start in range(0, len(places), per_step)
        for n in range(filled)
    ]
    return Dataset.from_list(rows)


def _collate(windows: Path, rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    (row,) = rows
    window = read_window(windows, row["offset"])
    token_ids = torch.tensor([window.token_ids])
    labels = torch.full_like(token_ids, MASKED)
    for begin, end in window.supervised:
        labels[0, begin:end] = token_ids[0, begin:end]
    return {"input_ids": token_ids, "labels": labels, "weight": torch.tensor([row["weight"]])}


class WindowTrainer(SFTTrainer):  # type: ignore[misc]
    """TRL's trainer, with the loss as a mean per window and not per token of a step."""

    loss_is_scaled_for_ga = False

    def compute_loss(self, model: Any, inputs: dict[str, torch.Tensor], **_: Any) -> torch.Tensor:
        weight = inputs.pop("weight").item()
        targets = inputs["labels"][0, 1:]
        rows = (targets != MASKED).nonzero()[:, 0]
        loss: torch.Tensor
        if len(rows) > MAX_LOGIT_ROWS:
            # TRL's head never holds all the logits, but on a CPU it computes the masked ones too.
            loss = model(**inputs, fused_lm_head=True).loss
        else:
            output = model(
                input_ids=inputs["input_ids"], logits_to_keep=rows.cpu(), use_cache=False
            )
            logits = output.logits[0].float()
            loss = torch.nn.functional.cross_entropy(logits, targets[rows].to(logits.device))
        if not loss.isfinite():
            raise FatalError(
                f"the loss is {loss.item()} after {self.state.global_step} steps. "
                "Start a run with a lower training.learning_rate."
            )
        return loss.to(self.args.device) * weight

    def save_model(self, output_dir: str, **_: Any) -> None:
        """The LoRA alone: the rest is the same in every checkpoint, or holds local paths."""
        Path(output_dir).mkdir(exist_ok=True)
        if self.args.should_save:
            save_weights(self.model, Path(output_dir) / adapters.WEIGHTS_FILE)

    def _save_checkpoint(self, *given: Any, **named: Any) -> None:
        """It is whole, with every process's random state, before it is reported."""
        super()._save_checkpoint(*given, **named)
        self.accelerator.wait_for_everyone()

    def create_model_card(self, **_: Any) -> None:
        """TRL would write one at every checkpoint."""

    def _send_telemetry(self) -> None:
        """TRL would tell its makers about each run."""
