"""Reading what a measure wrote. No message here quotes it, since messages become events."""

import json
import math
import os
import re
import stat
from pathlib import Path

from massloop.errors import DISK_FAULTS, OVERLOADS, MassloopError

MAX_BYTES = 64 << 10
MAX_MEASURES = 100
_NAME = re.compile(r"[\w][\w .:/@%+-]{0,63}")


class RewardError(MassloopError):
    """A measure gave no usable reward."""


def read_rewards(folder: Path) -> dict[str, float]:
    """From reward.json, or failing that reward.txt, as Harbor does."""
    try:
        if (data := _read(folder / "reward.json")) is not None:
            return _named(json.loads(data))
        if (data := _read(folder / "reward.txt")) is not None:
            return {"reward": _finite(float(data), "reward.txt")}
    except (ValueError, RecursionError, OverflowError):
        raise RewardError(
            "its reward is malformed; reward.json maps names to numbers, reward.txt holds a number"
        ) from None
    except OSError as error:
        if error.errno in (*OVERLOADS, *DISK_FAULTS):
            raise
        raise RewardError("its reward cannot be read") from None
    raise RewardError("it wrote neither reward.json nor reward.txt in $REWARD_DIR")


def _read(path: Path) -> bytes | None:
    try:
        info = os.lstat(path)  # No process of the measure is left to swap it after this.
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(info.st_mode):
        raise RewardError(f"{path.name} is a link, or otherwise not a plain file")
    if info.st_size > MAX_BYTES:
        raise RewardError(f"{path.name} is over {MAX_BYTES:,} bytes")
    return path.read_bytes()


def _named(rewards: object) -> dict[str, float]:
    if not isinstance(rewards, dict) or not 0 < len(rewards) <= MAX_MEASURES:
        raise RewardError(f"reward.json must map 1 to {MAX_MEASURES} names to numbers")
    if not all(map(_NAME.fullmatch, rewards)):
        raise RewardError("a name in reward.json is not 1 to 64 letters, digits or _ .:/@%+-")
    return {name: _finite(value, "reward.json") for name, value in rewards.items()}


def _finite(value: object, file: str) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise RewardError(f"a reward in {file} is not a finite number")
    return float(value)
