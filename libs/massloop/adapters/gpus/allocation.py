"""What training is given: by this machine, by its variables, or by a Job's template."""

import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from massloop.adapters.models.plugin.massloop_gpus import visible_gpus
from massloop.errors import InputError

PROCESSES = "MASSLOOP_TRAINING_PROCESSES"
GPU_MEMORY = "MASSLOOP_TRAINING_GPU_MEMORY"
GPUS = "MASSLOOP_TRAINING_GPUS"
NODES = "MASSLOOP_TRAINING_NODES"
"""The trainer sets these two in a Job's pods, from the template."""
CONTAINER = "trainer"
GIB = 1 << 30

_DEVICES = Path("/dev")
_DRIVER = Path("/proc/driver/nvidia/version")
_FIRST_WITH_BF16 = 8


@dataclass(frozen=True)
class Allocation:
    gpus: int = 0
    """On each machine."""
    memory: tuple[int, ...] = ()
    """Each card's bytes, where they are known."""
    bf16: bool = True
    processes: int | None = None
    """On each machine, if that was asked for."""
    nodes: int = 1


def allocation_here(device: str = "auto") -> Allocation:
    if device == "cpu":
        return _told({**os.environ, GPUS: ""}, Allocation())
    cards = visible_gpus()
    # Cards that nvidia-smi cannot list are those of a broken or partly mounted driver.
    unlisted = "CUDA_VISIBLE_DEVICES" not in os.environ and any(_DEVICES.glob("nvidia[0-9]*"))
    memory = tuple(card.total_bytes for card in cards)
    generations = re.findall(r"^(\d+)\.\d+$", _query("compute_cap"), re.M) if cards else []
    found = Allocation(
        gpus=len(cards) or int(unlisted),
        memory=memory if all(memory) else (),
        bf16=not generations or max(map(int, generations)) >= _FIRST_WITH_BF16,
    )
    return _told(os.environ, found)


def allocation_of(job: Any) -> Allocation:
    """Of a Job's manifest. What a pod would take from a ConfigMap is not known here."""
    container = trainer_of(job)
    variables = {v["name"]: str(v["value"]) for v in container.get("env") or () if "value" in v}
    limits = (container.get("resources") or {}).get("limits") or {}
    for resource, count in limits.items():
        if re.search(r"/(gpu|mig-.+)$", resource) and str(count) != "0":
            variables[GPUS] = str(count)
    variables[NODES] = str(job["spec"].get("completions", 1))
    return _told(variables, Allocation())


def trainer_of(job: Any) -> Any:
    return next(c for c in job["spec"]["template"]["spec"]["containers"] if c["name"] == CONTAINER)


def driver_version() -> str | None:
    """The kernel's is the one that counts, and is there when nvidia-smi fails."""
    text = ""
    with suppress(OSError):
        text = _DRIVER.read_text()
    found = re.search(r"\b\d{3,}\.\d+(\.\d+)?\b", text or _query("driver_version"))
    return found[0] if found else None


def _query(field: str) -> str:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    return ""


def _told(variables: Mapping[str, str], found: Allocation) -> Allocation:
    def count(name: str, what: str) -> int | None:
        if not (text := variables.get(name)):
            return None
        if not re.fullmatch("[1-9][0-9]{0,2}", text):
            raise InputError(f"{name} is {text!r}; give the number of {what}, 1 or more")
        return int(text)

    gpus, memory = count(GPUS, "GPUs") or found.gpus, found.memory
    if size := variables.get(GPU_MEMORY):
        if not (match := re.fullmatch(r"([1-9]\d{0,3}(?:\.\d+)?) ?(?:Gi?B?)?", size, re.I)):
            raise InputError(f"{GPU_MEMORY} is {size!r}; give one card's memory, as in 80Gi")
        memory = (int(float(match[1]) * GIB),) * gpus
    processes, nodes = count(PROCESSES, "processes"), count(NODES, "machines") or 1
    if gpus and processes and processes > gpus:
        raise InputError(
            f"{processes} training processes need a GPU each, and there are {gpus}. "
            f"Lower {PROCESSES}."
        )
    return Allocation(gpus, memory[:gpus], found.bf16, processes, nodes)
