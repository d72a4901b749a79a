"""Chooses how a model is laid over the GPUs, and refuses what cannot fit, with what would."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from massloop.adapters.gpus.allocation import GIB, GPU_MEMORY, PROCESSES, Allocation
from massloop.adapters.gpus.memory import Load, training_bytes
from massloop.domain.settings import TrainingSettings
from massloop.errors import FatalError

_CARD_COUNTS = (2, 4, 8, 16, 32, 64)
_WINDOWS = tuple(1 << power for power in range(17, 8, -1))


@dataclass(frozen=True)
class Layout:
    processes: int = 1
    """On each machine. One alone spreads the layers over all the cards."""
    sharded: bool = False
    """Whether each process holds a share of every weight, and not a copy."""


def choose_layout(training: TrainingSettings, given: Allocation, load: Load | None) -> Layout:
    """The fastest that fits. With no estimate, it is the one that was asked for, or the safest."""
    layouts = _layouts(training, given)
    if load is None or not given.memory:
        return layouts[0 if given.processes else -1]
    for layout in layouts:
        if _fits(load, given, layout):
            return layout
    least = min(needed(load, given, layout) for layout in layouts)
    cards = given.gpus * given.nodes
    have = "the GPU has" if cards == 1 else f"the smallest of the {cards} has"
    ways = "".join(f"\n- {way}" for way in _ways_to_fit(load, given))
    raise FatalError(
        f"training needs about {least / GIB:.1f} GiB a GPU, for "
        f"{load.shape.parameters / 1e9:.1f}B parameters and windows of {load.tokens:,} tokens, "
        f"and {have} {min(given.memory) / GIB:.1f} GiB. "
        + (f"Any of these would fit:{ways}\n" if ways else "Use a smaller model. ")
        + f"It is an estimate: to try anyway, set {GPU_MEMORY} to more than it."
    )


def needed(load: Load, given: Allocation, layout: Layout) -> float:
    if layout.sharded:
        return training_bytes(load, shards=layout.processes * given.nodes)
    return training_bytes(load, stages=max(given.gpus, 1) if _spreads(given, layout) else 1)


def _spreads(given: Allocation, layout: Layout) -> bool:
    return layout.processes * given.nodes == 1


def _fits(load: Load, given: Allocation, layout: Layout) -> bool:
    room = fmean(given.memory) if _spreads(given, layout) else min(given.memory)
    return needed(load, given, layout) <= room


def _layouts(training: TrainingSettings, given: Allocation) -> list[Layout]:
    count = given.processes or given.gpus or 1
    shards = training.sharding != "none" and not training.is_quantised
    if count * given.nodes == 1:
        return [Layout()]
    # Each machine chooses for itself, so with several the choice cannot depend on their cards.
    if given.nodes > 1 or training.sharding == "fsdp":
        return [Layout(count, shards)]
    copies = Layout(min(count, training.windows_per_step))
    return [copies, *[Layout(count, sharded=True)] * shards, *[Layout()] * (not given.processes)]


def _ways_to_fit(load: Load, given: Allocation) -> Iterator[str]:
    def fits(tokens: int = load.tokens, on: Allocation = given, **changes: str) -> bool:
        training = load.training.model_copy(update=changes)
        changed = replace(load, training=training, tokens=tokens)
        return any(_fits(changed, on, layout) for layout in _layouts(training, on))

    def window(**changes: str) -> str:
        for tokens in _WINDOWS:
            if tokens < load.tokens and fits(tokens, given, **changes):
                too_long = load.training.overlap_tokens >= tokens
                overlap = f" and training.overlap_tokens: {tokens // 8}" * too_long
                return f"training.window_tokens: {tokens}{overlap}"
        return ""

    quantised = {"quantization": "nf4", "sharding": "auto"}
    qlora = "training.quantization: nf4 (QLoRA)" + ", with no training.sharding" * (
        load.training.sharding == "fsdp"
    )
    if fits(load.tokens, given, **quantised):
        yield qlora
    elif not load.training.is_quantised and (shorter := window(**quantised)):
        yield f"{qlora}, and {shorter}"
    if shorter := window():
        yield shorter
    if fits(sharding="auto"):
        yield "training.sharding: auto"
    if given.nodes == 1 and fits(on=replace(given, processes=1)):
        yield f"{PROCESSES}=1, which spreads the layers over the GPUs"
    for count in _CARD_COUNTS:
        more = Allocation(count, (min(given.memory),) * count)
        if fits(on=more, quantization="none", sharding="fsdp"):
            plain = ", with no training.quantization" * load.training.is_quantised
            yield f"{count} such GPUs, sharded by FSDP{plain}"
            break
