"""How model servers and trainings take turns on a machine's GPUs.

vLLM's environment imports this too, so it needs only the standard library.

Each GPU has two files, whose locks end with the process that holds them. A server shares `used` for
as long as its weights are on the card. A training takes `wanted`, which tells the servers to leave,
and then `used` for itself alone. The files are the user's and not a home's, since a GPU is shared
by all the homes on its machine.
"""

import fcntl
import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

LOOK_SECONDS = 0.5
TRAINING = "its GPUs are in use for training"
"""In the 503 of a server that has left them."""
_SETTLE_SECONDS = 60
_SLACK_BYTES = 256 << 20


@dataclass(frozen=True)
class Gpu:
    uuid: str
    total_bytes: int
    free_bytes: int


def visible_gpus() -> list[Gpu]:
    """The NVIDIA cards that this process may use. Asking PyTorch would take memory on each."""
    query = ["--query-gpu=index,uuid,memory.total,memory.free", "--format=csv,noheader,nounits"]
    try:
        text = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    # A card that shares the machine's memory reports no size.
    cards = {
        row[0]: Gpu(row[1], *(int(size) << 20 if size.isdigit() else 0 for size in row[2:]))
        for row in rows
        if len(row) == 4
    }
    visible = []
    for name in map(str.strip, os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(cards)).split(",")):
        by_uuid = (gpu for gpu in cards.values() if name and gpu.uuid.startswith(name))
        if (gpu := cards.get(name) or next(by_uuid, None)) is None:
            break  # As CUDA does.
        visible.append(gpu)
    return visible


def wait_for_memory(before: Sequence[Gpu]) -> None:
    """Until as much is free as then. A killed trainer's locks end before its child's memory."""
    least = {gpu.uuid: gpu.free_bytes - _SLACK_BYTES for gpu in before}
    deadline = time.monotonic() + _SETTLE_SECONDS
    while time.monotonic() < deadline:
        if all(gpu.free_bytes >= least.get(gpu.uuid, 0) for gpu in visible_gpus()):
            return
        time.sleep(LOOK_SECONDS)


class GpuLocks:
    """No method waits. With no GPUs, every turn is free."""

    def __init__(self, uuids: Sequence[str]) -> None:
        self._uuids = sorted(set(uuids))
        self._held: list[IO[bytes]] = []

    @property
    def held(self) -> bool:
        return bool(self._held)

    def wanted(self) -> bool:
        """Whether a training has one of the GPUs, or is waiting for it."""
        return not self._take("wanted", fcntl.LOCK_SH, keep=False)

    def in_use(self) -> bool:
        """Whether a server that takes turns, or a training, is on one of them."""
        return not self._take("used", fcntl.LOCK_EX, keep=False)

    def take_for_serving(self) -> bool:
        return not self.wanted() and self._take("used", fcntl.LOCK_SH)

    def ask_for_training(self) -> bool:
        """False while another training has asked."""
        return self._take("wanted", fcntl.LOCK_EX)

    def take_for_training(self) -> bool:
        """False until the servers have left."""
        return self._take("used", fcntl.LOCK_EX)

    def release(self) -> None:
        while self._held:
            self._held.pop().close()

    def _take(self, kind: Literal["wanted", "used"], mode: int, *, keep: bool = True) -> bool:
        """All or none, so that two who want the same cards cannot hold one each."""
        files: list[IO[bytes]] = []
        try:
            for uuid in self._uuids:
                folder = Path.home() / ".cache" / "massloop" / "gpus"
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                files.append((folder / f"{uuid}.{kind}").open("a+b"))
                fcntl.flock(files[-1], mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            return True  # With no folder to lock in, as in a read-only pod, nobody takes turns.
        else:
            if keep:
                self._held, files = self._held + files, []
            return True
        finally:
            for file in files:
                file.close()
