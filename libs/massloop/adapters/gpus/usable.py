"""Whether PyTorch can compute on the GPUs that it was given.

`python -m massloop.adapters.gpus.usable COUNT KERNELS...` asks in a process of its own, so that a
service keeps no memory on the cards.
"""

import subprocess
import sys
import warnings

from massloop.adapters.gpus.allocation import driver_version
from massloop.adapters.gpus.kernels import require_kernels
from massloop.domain.documents import clip
from massloop.errors import FatalError

ON_THE_CPU = "To train on the CPU, set training.device to cpu."
_REFUSED = 3
_SECONDS = 120
_FIRST_DRIVERS = {"12": 525, "13": 580}
"""For each major release of CUDA."""


def require_gpus(count: int, index: int = 0) -> None:
    """Imports PyTorch. It may list a card for which its build has no code, so one sum is done."""
    import torch

    cuda = torch.version.cuda
    try:
        if not (cuda or torch.version.hip):
            raise RuntimeError("this build is for CPUs only")
        with warnings.catch_warnings(action="ignore"):
            seen = torch.cuda.device_count()
            if 0 < seen < count:
                raise RuntimeError(f"it sees only {seen} of {count}; check CUDA_VISIBLE_DEVICES")
            torch.ones(1, device=f"cuda:{index}").sum().item()
    except (AssertionError, RuntimeError) as error:
        if "out of memory" in str(error):
            return  # A model server has the card, until its turn ends.
        driver = driver_version()
        first = _FIRST_DRIVERS.get((cuda or "").partition(".")[0])
        raise FatalError(
            f"PyTorch {torch.__version__} cannot use the GPU{'s' * (count > 1)}: "
            f"{clip(str(error).strip().splitlines()[0], 300).rstrip('.')}. "
            + (f"The NVIDIA driver is {driver}" if driver else "No NVIDIA driver was found")
            + (f", and this build's CUDA {cuda} needs {first} or later." if first else ".")
            + " Install a driver and a CUDA build of PyTorch that suit each other and the card."
        ) from error


def problem_with_gpus(count: int, kernels: list[str]) -> str:
    """What `require_gpus` and `require_kernels` would raise, or an empty string."""
    command = [sys.executable, "-P", "-m", __name__, str(count), *kernels]
    try:
        asked = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return ""  # Training asks again.
    return asked.stdout.splitlines()[-1] if asked.returncode == _REFUSED else ""


if __name__ == "__main__":
    try:
        require_gpus(int(sys.argv[1]))
        require_kernels(sys.argv[2:])
    except FatalError as refusal:
        print(" ".join(str(refusal).split()))
        sys.exit(_REFUSED)
