"""One cycle: a fresh LoRA on the merged parent, trained by TRL, and stacked on the parent's."""

from collections.abc import Callable
from functools import partial

import torch
from peft import LoraConfig

from massloop.adapters.models.template import load_tokenizer
from massloop.domain.dataset import WINDOWS_FILE
from massloop_trainer import adapters, matmul
from massloop_trainer.arguments import trainer_arguments
from massloop_trainer.base import (
    choose_hardware,
    join_processes,
    linear_layers,
    load_base,
    save_base,
    weights_digest,
)
from massloop_trainer.batches import collate, training_batches, validation_batches
from massloop_trainer.checkpoints import Checkpointer
from massloop_trainer.passes import allow_sharing
from massloop_trainer.sampling import draw, index_windows
from massloop_trainer.spec import Progress, Spec, Trained
from massloop_trainer.stepping import WindowTrainer

MERGED_BASE = "./base"
"""Where an export puts it. Under the original's name, PEFT would load the wrong weights."""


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

    room = allow_sharing(model, training)
    if not (hardware.gpu or hardware.bf16) and matmul.is_faster():
        matmul.use_openblas(model)
    checkpointer = Checkpointer(spec, say) if first else None
    trainer = WindowTrainer(
        model=model,
        args=trainer_arguments(spec, hardware, validates=bool(validation)),
        peft_config=LoraConfig(
            task_type="CAUSAL_LM",
            r=training.rank,
            lora_alpha=training.alpha,
            lora_dropout=training.dropout,
            target_modules=list(layers),
        ),
        processing_class=tokenizer,
        train_dataset=training_batches(drawn, training.windows_per_step, spec.processes),
        eval_dataset=validation_batches(validation, spec.processes) if validation else None,
        data_collator=partial(collate, windows, room),
        callbacks=[checkpointer] if checkpointer else [],
    )
    trainer.train(resume_from_checkpoint=str(spec.checkpoint) if spec.checkpoint else None)
    if spec.processes > 1:
        torch.distributed.destroy_process_group()
    if checkpointer is None:
        return None

    learnt = adapters.read_weights(checkpointer.weights, training.alpha / training.rank)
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
        kept=checkpointer.kept(),
        gpu=hardware.gpu,
    )
