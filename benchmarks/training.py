"""Training beside TRL's SFTTrainer: python -m benchmarks.training [HOME] [--steps N] [--threads N]

The windows, the model and the training settings are those of the first dataset in HOME.
With no HOME, one cycle of the demo project makes them. Each side has a process of its own, and gets
the same windows in the same order, the same LoRA, the same optimiser and the same loss.

Speed leaves out the first step, and is in CPU time on one thread or in wall time on more.
Memory is the process's peak resident size, loading included.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from massloop import Client
from massloop.adapters.artifacts.trees import restore_tree
from massloop.adapters.home import Home
from massloop.domain.dataset import WINDOWS_FILE, Window
from massloop_trainer.child import ENVIRONMENT
from massloop_trainer.sampling import draw, index_windows, read_window
from massloop_trainer.spec import Spec

SPEED_TARGET = 1.3
LOSS_TOLERANCE = 1e-3
MAX_STEPS = 25  # Past this, massloop reports the mean loss of several steps.
MASKED = -100


@dataclass
class Record:
    clock: Callable[[], float]
    losses: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    peak: int = 0

    def step(self, loss: float) -> None:
        self.losses.append(loss)
        self.times.append(self.clock())


def windows_of(spec: Spec) -> list[Window]:
    file, training = spec.dataset / WINDOWS_FILE, spec.training
    count = training.steps * training.windows_per_step
    drawn = draw(index_windows(file), count, training.orchestrator_share, spec.seed)
    return [read_window(file, place.offset) for place in drawn]


def with_massloop(spec: Spec, record: Record) -> None:
    from massloop_trainer.fitting import fit

    fit(spec, lambda progress: record.step(progress.at.loss))


def with_trl(spec: Spec, record: Record, **changed: object) -> None:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import SFTConfig, SFTTrainer

    from massloop_trainer.base import choose_hardware
    from massloop_trainer.fitting import optimiser_arguments

    class Recorder(TrainerCallback):  # type: ignore[misc]
        def on_log(self, *_: Any, **given: Any) -> None:
            if "loss" in given["logs"]:
                record.step(given["logs"]["loss"])

    training, windows = spec.training, windows_of(spec)
    arguments = SFTConfig(
        output_dir=str(spec.output),
        use_cpu=True,
        bf16=choose_hardware("cpu").bf16,  # Without the instructions, it is emulated and slow.
        # These make the steps the same.
        seed=spec.seed,
        per_device_train_batch_size=training.windows_per_step,
        train_sampling_strategy="sequential",
        max_length=None,
        logging_steps=1,
        model_init_kwargs={"revision": spec.revision},
        **optimiser_arguments(training) | changed,
    )
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=training.rank,
        lora_alpha=training.alpha,
        target_modules="all-linear",
    )
    rows = [{"input_ids": window.token_ids, "labels": labels_of(window)} for window in windows]
    trainer = SFTTrainer(
        spec.base,
        arguments,
        train_dataset=Dataset.from_list(rows),
        peft_config=lora,
        callbacks=[Recorder()],
    )
    trainer.model.register_forward_hook(weigh_windows_equally)
    trainer.train()


def labels_of(window: Window) -> list[int]:
    return [
        token if any(begin <= place < end for begin, end in window.supervised) else MASKED
        for place, token in enumerate(window.token_ids)
    ]


def weigh_windows_equally(model: Any, inputs: Any, output: Any) -> None:
    """TRL then takes the mean over the step's tokens, which becomes the mean over its windows."""
    counts = output.label_mask.sum(dim=1, keepdim=True).float()
    output.log_probs = output.log_probs * counts.mean() / counts


Side = Callable[[Spec, Record], None]
UNCHECKPOINTED = partial(with_trl, activation_checkpointing=False)
PEERS: dict[str, tuple[Side, dict[str, str]]] = {
    "TRL, defaults": (with_trl, {}),
    "TRL, no checkpointing": (UNCHECKPOINTED, {}),
    "TRL, tuned": (partial(UNCHECKPOINTED, pad_to_multiple_of=None), ENVIRONMENT),
}


def _measured(side: Side, spec: Spec, threads: int) -> Record:
    record = Record(time.process_time if threads == 1 else time.perf_counter)
    with tempfile.TemporaryDirectory() as output:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(1, 2)
        side(spec.model_copy(update={"output": Path(output)}), record)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    record.peak = peak if sys.platform == "darwin" else peak * 1024
    return record


def measure(side: Side, environment: dict[str, str], spec: Spec, threads: int) -> Record:
    environment = environment | {"OMP_NUM_THREADS": str(threads), "HF_HUB_DISABLE_TELEMETRY": "1"}
    spawn = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as process:
        return process.submit(_measured, side, spec, threads).result()


def spec_from(home: Path | None, folder: Path, steps: int) -> Spec:
    if home is None:
        client = Client(home := folder / "home")
        client.run(client.init(folder / "demo"), ["generations=1", "training.steps=1"])
    built = [
        (run, each.dataset_digest)
        for run in Client(home).runs()
        for each in run.generations
        if each.dataset_digest
    ]
    if not built:
        sys.exit(f"no run in {home} has built a dataset")
    (run, digest), dataset = built[0], folder / "dataset"
    restore_tree(Home.at(home).artifacts(), digest, dataset)
    # Neither side validates.
    lines = (dataset / WINDOWS_FILE).read_text().splitlines(keepends=True)
    kept = (line for line in lines if Window.model_validate_json(line).split == "train")
    (dataset / WINDOWS_FILE).write_text("".join(kept))
    # With dropout the two sides would draw different masks, and their losses could not be compared.
    changes = {"steps": steps, "save_every": steps, "dropout": 0.0, "device": "cpu"}
    changes["rehearsal"] = 0  # TRL has none.
    return Spec(
        base=run.settings.model.weights,
        revision=run.settings.model.revision,
        training=run.settings.training.model_copy(update=changes),
        seed=run.settings.seed,
        dataset=dataset,
        output=folder,
    )


def compare(spec: Spec, threads: int) -> bool:
    timed = windows_of(spec)[spec.training.windows_per_step :]
    supervised = sum(end - begin for window in timed for begin, end in window.supervised)
    tokens = sum(len(window.token_ids) for window in timed)
    print(f"{spec.base}: {len(timed)} windows timed, {tokens} tokens, {supervised} supervised")

    def speed(record: Record) -> float:
        return supervised / (record.times[-1] - record.times[0])

    def row(name: str, record: Record) -> str:
        return f"{name:22}{speed(record):6.1f} supervised tokens/s{record.peak / 1e9:6.2f} GB"

    ours, held = measure(with_massloop, ENVIRONMENT, spec, threads), []
    print(
        f"{row('massloop', ours)}  loss {ours.losses[0]:.4f} -> {ours.losses[-1]:.4f}", flush=True
    )
    for name, (side, environment) in PEERS.items():
        peer = measure(side, environment, spec, threads)
        faster, memory = speed(ours) / speed(peer), ours.peak / peer.peak
        gap = max(abs(a - b) for a, b in zip(ours.losses, peer.losses, strict=True))
        print(
            f"{row(name, peer)}  massloop: {faster:.2f}x as fast, {memory:.2f}x the memory, "
            f"losses within {gap:.0e}",
            flush=True,
        )
        held.append(gap < LOSS_TOLERANCE)
        if side is with_trl:
            held += [faster >= SPEED_TARGET, memory <= 1]
    verdict = "met" if all(held) else "MISSED"
    print(f"Target, beside the defaults: {SPEED_TARGET}x, no more memory, same losses: {verdict}")
    return all(held)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Training beside TRL's SFTTrainer.")
    parser.add_argument("home", nargs="?", type=Path)
    parser.add_argument(
        "--steps", type=int, default=6, choices=range(2, MAX_STEPS + 1), metavar="N"
    )
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not compare(spec_from(given.home, Path(scratch), given.steps), given.threads))
