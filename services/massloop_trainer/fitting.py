"""One cycle: a fresh LoRA on the merged parent, trained by TRL, and stacked on the parent's."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig

from massloop.core.dataset import WINDOWS_FILE
from massloop.models.template import load_tokenizer
from massloop_trainer import adapters, products
from massloop_trainer.base import (
    Hardware,
    choose_hardware,
    join_processes,
    linear_layers,
    load_base,
    save_base,
    weights_digest,
)
from massloop_trainer.checkpoints import Keeper
from massloop_trainer.loss import WindowTrainer
from massloop_trainer.passes import Pass, allow_sharing, lay_out
from massloop_trainer.sampling import Place, draw, index_windows, read_window
from massloop_trainer.spec import Progress, Spec, Trained

MERGED_BASE = "./base"
"""Where an export puts it. Under the original's name, PEFT would load the wrong weights."""
VALIDATION_BATCH = 16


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

    # With dropout, two windows differ even where their tokens are the same.
    sharing = not training.dropout and allow_sharing(model)
    if not (hardware.gpu or hardware.bf16) and products.is_faster():
        products.use_openblas(model)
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
        eval_dataset=_validation(validation, spec.processes) if validation else None,
        data_collator=partial(_collate, windows, sharing),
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
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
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


def _batches(shares: list[list[Place]], weight: float) -> Dataset:
    rows = [{"offsets": [place.offset for place in share], "weight": weight} for share in shares]
    return Dataset.from_list(rows)


def _steps(drawn: list[Place], per_step: int, processes: int) -> Dataset:
    """A batch for each process in each step. Their gradients are averaged."""
    steps = (drawn[start : start + per_step] for start in range(0, len(drawn), per_step))
    shares = [step[rank::processes] for step in steps for rank in range(processes)]
    return _batches(shares, processes / per_step)


def _validation(places: list[Place], processes: int) -> Dataset:
    """The batches' losses are averaged."""
    size = min(VALIDATION_BATCH, math.ceil(len(places) / processes))
    shares = [places[start : start + size] for start in range(0, len(places), size)]
    return _batches(shares, len(shares) / len(places))


def _collate(file: Path, sharing: bool, rows: list[dict[str, Any]]) -> dict[str, list[Pass]]:
    (row,) = rows
    windows = [read_window(file, offset) for offset in row["offsets"]]
    return {"passes": list(lay_out(windows, row["weight"], sharing=sharing))}
