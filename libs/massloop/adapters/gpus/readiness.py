"""What `check`, and the start of a run, find out about the GPUs."""

from importlib.util import find_spec
from pathlib import Path

import yaml

from massloop.adapters.gpus.allocation import GIB, Allocation, allocation_here, allocation_of
from massloop.adapters.gpus.kernels import NO_BITSANDBYTES, kernels_for
from massloop.adapters.gpus.layout import choose_layout, needed
from massloop.adapters.gpus.memory import Load, serving_bytes
from massloop.adapters.gpus.shape import shape_of
from massloop.adapters.gpus.usable import ON_THE_CPU, problem_with_gpus
from massloop.adapters.models.files import read_config
from massloop.adapters.models.plugin.massloop_gpus import visible_gpus
from massloop.adapters.models.vllm import MEMORY_SHARE
from massloop.domain.documents import JsonObject
from massloop.domain.settings import ModelSettings, Settings
from massloop.errors import FatalError, MassloopError

_SHORT_CONTEXT = 4_096


def check_training(settings: Settings, job: str | None) -> str:
    """Raises if training could not start, here or in a Job of that template. Returns its size."""
    training = settings.training
    if not job and training.is_quantised and not find_spec("bitsandbytes"):
        raise FatalError(NO_BITSANDBYTES)
    if training.device == "cpu":
        return ""
    given = allocation_of(yaml.safe_load(Path(job).read_bytes())) if job else allocation_here()
    if not (given.gpus or training.device == "cuda"):
        return ""
    config = _config(settings.model)
    size = _fit(settings, given, config)
    if not job and (problem := problem_with_gpus(given.gpus or 1, kernels_for(config))):
        raise FatalError(f"{problem} {ON_THE_CPU}")
    return size


def _fit(settings: Settings, given: Allocation, config: JsonObject) -> str:
    training, shape = settings.training, shape_of(config)
    if shape is None:
        return "training's memory is not estimated for a model of this kind"
    tokens = min(training.window_tokens, settings.model.context_tokens or training.window_tokens)
    cycles = settings.generations or training.max_rank
    parent = min(training.rank * (cycles - 1), training.max_rank)
    load = Load(shape, training, tokens, parent, given.bf16)
    layout = choose_layout(training, given, load)
    how = ", sharded by FSDP" if layout.sharded else ""
    of = f"of {min(given.memory) / GIB:.1f}" if given.memory else "whose size is not known here"
    return f"training takes about {needed(load, given, layout) / GIB:.1f} GiB a GPU, {of}{how}"


def idle_gpus() -> str:
    """Why a model in this process would run on the CPU of a machine that has GPUs."""
    gpus = allocation_here().gpus and find_spec("torch")
    return problem_with_gpus(1, []) if gpus else ""


def serving_problem(settings: Settings) -> str:
    """Why vLLM would not start on this machine's first GPU, or an empty string."""
    model, cards = settings.model, visible_gpus()
    if not (cards and cards[0].total_bytes and (shape := shape_of(_config(model)))):
        return ""
    room = cards[0].total_bytes * MEMORY_SHARE
    rank = settings.training.rank * settings.training.enabled
    need = serving_bytes(shape, model.context_tokens or _SHORT_CONTEXT, rank)
    if need <= room:
        return ""
    ways = ["after `serve model --`, give --tensor-parallel-size or --quantization fp8"]
    if (spare := room - serving_bytes(shape, 0, rank)) >= _SHORT_CONTEXT * 2 * shape.cached:
        tokens = int(spare / (2 * shape.cached)) // 1_024 * 1_024
        ways.insert(0, f"set model.context_tokens to {tokens} or less")
    return (
        f"vLLM needs about {need / GIB:.1f} GiB to serve {model.name} on one GPU here, and can "
        f"take {room / GIB:.1f}. To make it fit, {'; or '.join(ways)}."
    )


def _config(model: ModelSettings) -> JsonObject:
    try:
        return read_config(model.weights, model.revision)
    except MassloopError:
        return {}  # The model's own probe says what is wrong with it.
