"""A few real calls, which show how long a model's replies are and how long they take."""

import asyncio
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.models.files import has_weights
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Request
from massloop.domain.settings import ModelSettings
from massloop.domain.workload import Size
from massloop.errors import MassloopError

SAMPLE_SECONDS = 60


@dataclass(frozen=True)
class Sample:
    size: Size
    """The mean."""
    seconds: float
    """For all of them, side by side."""


async def sample(
    settings: ModelSettings, requests: Sequence[Request], artifacts: ArtifactStore
) -> Sample | None:
    """None if a call fails or they take too long, or if the weights would have to be fetched."""
    if not (settings.url or has_weights(settings.name, settings.revision)):
        return None
    with tempfile.TemporaryDirectory() as cache:
        models = ModelPool(artifacts, Path(cache))
        try:
            async with asyncio.timeout(SAMPLE_SECONDS):
                model = models.open(settings)
                # Loading and connecting happen once in a run, so they are not timed.
                await model.chat(replace(requests[0], max_tokens=16))
                began = time.monotonic()
                replies = await asyncio.gather(*map(model.chat, requests))
                seconds = time.monotonic() - began
        except (MassloopError, TimeoutError):
            return None
        finally:
            await models.close()
    read, written = (one.input_tokens for one in replies), (one.output_tokens for one in replies)
    return Sample(Size(fmean(read), fmean(written)), seconds)
