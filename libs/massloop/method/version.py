"""The method's version, which is recorded with each decision.

It is a digest of the source, so no change can go unmarked. The release before it is for people.
"""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from importlib.resources.abc import Traversable

_SELECTOR = ("selection/ranking.py", "selection/pairing.py", "selection/strengths.py")
_BORROWED = ("domain/blocks.py", "domain/workload.py", "state/judge_record.py", "state/outlook.py")


@cache
def planner_version(strategy: type) -> str:
    """Of all that the controller decides, where a search follows `strategy`."""
    root = files("massloop")
    selector = [root / "method" / name for name in _SELECTOR]
    own = [place for place in _sources(root / "method") if place not in selector]
    texts = [place.read_text("utf-8") for place in (*own, *(root / name for name in _BORROWED))]
    if (module := inspect.getmodule(strategy)) and not module.__name__.startswith("massloop."):
        texts.append(inspect.getsource(module))
    return _version(texts)


@cache
def selector_version() -> str:
    method = files("massloop") / "method"
    return _version((method / name).read_text("utf-8") for name in (*_SELECTOR, "arithmetic.py"))


def is_same(recorded: str, ours: str) -> bool:
    """A release that leaves the method alone has the same one."""
    return recorded.rpartition("+")[2] == ours.rpartition("+")[2]


def _sources(folder: Traversable) -> Iterator[Traversable]:
    for place in sorted(folder.iterdir(), key=lambda each: each.name):
        if place.is_dir():
            yield from _sources(place)
        elif place.name.endswith(".py"):
            yield place


def _version(texts: Iterable[str]) -> str:
    digest = hashlib.sha256("\0".join(texts).encode()).hexdigest()
    return f"{version('massloop').partition('+')[0]}+{digest[:12]}"
