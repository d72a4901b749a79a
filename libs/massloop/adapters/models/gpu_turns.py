"""Training's turn on this machine's GPUs, and how calls to a model wait for it to end."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from massloop.adapters.models.patience import PATIENCE, waiting
from massloop.adapters.models.plugin.massloop_gpus import (
    LOOK_SECONDS,
    TRAINING,
    Gpu,
    GpuLocks,
    visible_gpus,
)
from massloop.adapters.models.port import Reply
from massloop.domain.settings import Settings
from massloop.errors import FatalError, OutageError

RETRY_SECONDS = 2.0
_FULL, _CROWDED = 0.8, 0.25
"""Shares of a card's memory. vLLM takes 0.92 unless told otherwise."""
_ADVICE = (
    "If that is a model server, start it with `massloop serve model`, which leaves the GPU while "
    "training runs, or give each its own cards with CUDA_VISIBLE_DEVICES."
)


def training_gpus(settings: Settings) -> list[Gpu]:
    """Those that training would use on this machine."""
    training = settings.training
    return visible_gpus() if training.enabled and training.device != "cpu" else []


@asynccontextmanager
async def turn_to_train(
    settings: Settings, waits: Callable[[str], Awaitable[None]] | None = None
) -> AsyncIterator[None]:
    """Servers leave the GPUs first, and come back after. `waits` is told why, and then ""."""
    locks = GpuLocks([gpu.uuid for gpu in await asyncio.to_thread(training_gpus, settings)])

    async def pause(why: str) -> None:
        if waits:
            await waits(why)
        await asyncio.sleep(LOOK_SECONDS if why else 0)

    try:
        while not locks.ask_for_training():
            await pause("another training has the GPU")
        began = time.monotonic()
        while not locks.take_for_training():
            # A server may first finish its calls, and copy its weights.
            if time.monotonic() - began > max(settings.limits.outage_seconds, 120):
                raise OutageError(
                    "a model server on this machine has not left the GPU for training. "
                    "Check its own log, or restart it."
                )
            await pause("the model server is leaving the GPU")
        await pause("")
        yield
    finally:
        locks.release()


def torch_gpus() -> GpuLocks:
    """For a model that is served in this process."""
    import torch

    return GpuLocks([gpu.uuid for gpu in visible_gpus()] if torch.cuda.is_available() else ())


def leave_gpus(locks: GpuLocks) -> None:
    """Once that model has been dropped. PyTorch would keep its memory for later."""
    if locks.held:
        import torch

        gc.collect()
        torch.cuda.empty_cache()
        locks.release()


def check_gpus(settings: Settings) -> list[str]:
    """Warnings of memory that will not be given up for training. Raises if none is left."""
    gpus = training_gpus(settings)
    shares = [
        1 - gpu.free_bytes / gpu.total_bytes
        for gpu in gpus
        if gpu.total_bytes and not GpuLocks([gpu.uuid]).in_use()
    ]
    if max(shares, default=0) < _CROWDED:
        return []
    held = f"program holds {max(shares):.0%} of a GPU's memory"
    if len(shares) == len(gpus) and min(shares) >= _FULL:
        raise FatalError(f"another {held}, so training would run out of it. {_ADVICE}")
    return [f"Another {held}, and training will not get it. {_ADVICE}"]


def is_training(error: Exception) -> bool:
    """Whether a server is away only until a training on its GPUs ends."""
    return isinstance(error, OutageError) and TRAINING in str(error)


async def between_trainings(chat: Callable[[], Awaitable[Reply]]) -> Reply:
    """A training may take hours. That is no outage, and no part of an episode's time."""
    patience, began, lost = PATIENCE.get(), time.monotonic(), 0.0
    while True:
        try:
            with waiting(replace(patience, deadline=patience.deadline + lost)):
                reply = await chat()
            break
        except OutageError as error:
            if not is_training(error):
                raise
        if patience.report and not lost:
            await patience.report(f"waiting for the model server: {TRAINING}")
        await asyncio.sleep(RETRY_SECONDS)
        lost = time.monotonic() - began
    if patience.report and lost:
        await patience.report("")
    return replace(reply, waited_seconds=reply.waited_seconds + lost)
