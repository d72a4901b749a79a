"""Names the failures of training that only a person can mend."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from massloop.adapters.gpus.kernels import NO_BITSANDBYTES
from massloop.errors import FatalError

TRAIN_EXTRA = ("accelerate", "datasets", "peft", "safetensors", "torch", "transformers", "trl")
MEMORY_ADVICE = (
    "Free some and resume, or start a run with a lower training.window_tokens, "
    "training.quantization: nf4 or a smaller model."
)

# PyTorch and safetensors give these causes in words only.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|Cannot allocate memory|bad_alloc")
_NO_SPACE = re.compile(
    f"{os.strerror(errno.ENOSPC)}|{os.strerror(errno.EDQUOT)}"
    "|PytorchStreamWriter failed|unexpected pos [0-9]+ vs"
)
_NO_PEER = re.compile("Connection (closed|reset) by (remote )?peer|remote process exited")


def has_lost_a_peer(error: Exception) -> bool:
    return type(error).__name__ == "DistNetworkError" or bool(_NO_PEER.search(str(error)))


def explain(error: Exception, folder: Path) -> FatalError | None:
    """What to tell the user about an error of work in `folder`, if its cause is known."""
    if isinstance(error, ModuleNotFoundError) and error.name in TRAIN_EXTRA:
        return FatalError(
            f"training needs {error.name}. "
            'Run pip install ".[train]" in massloop\'s source folder. '
            "For a search-only run, set training.enabled to false."
        )
    if isinstance(error, ModuleNotFoundError) and error.name == "bitsandbytes":
        return FatalError(NO_BITSANDBYTES)
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return FatalError(f"training ran out of memory. {MEMORY_ADVICE}")
    if _NO_SPACE.search(str(error)):
        return FatalError(f"the disk that holds {folder} is full. Free some space and resume.")
    return None


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ModuleNotFoundError, MemoryError, OSError) as error:
        if known := explain(error, folder):
            raise known from error
        raise
