"""Fetches adapters for one vLLM replica. Its arguments are MAX_RANK [MERGED].

vLLM may run in another Python, so its plugin starts this. Each line of input is a name, and gets a
line of output, an `Answer`.
"""

import json
import shutil
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from massloop.adapters.artifacts.merged import merged_under, unpacked
from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.home import Home
from massloop.adapters.models.published import NAMESPACE, Published
from massloop.domain.documents import Document
from massloop.errors import FatalError, MassloopError, OutageError

KEEP_SECONDS = 3_600
"""vLLM reads a folder again for a request that it accepted before the adapter was withdrawn."""


class Answer(Document):
    folder: str | None = None
    published: tuple[str, ...] | None = None
    problem: str | None = None
    outage: bool = False


@dataclass
class AdapterCache:
    artifacts: ArtifactStore
    published: Published
    folder: Path
    max_rank: int
    merged: str = ""
    _withdrawn: dict[Path, float] = field(default_factory=dict)

    def answer(self, name: str) -> Answer:
        """A name gets its folder, and an empty one gets the names that are published."""
        try:
            return Answer(folder=self._fetch(name)) if name else Answer(published=self._tidy())
        except MassloopError as error:
            return Answer(problem=str(error), outage=isinstance(error, OutageError))

    def _fetch(self, name: str) -> str | None:
        if (adapter := self.published.adapter(name)) is None:
            return None
        if (needed := merged_under(self.artifacts, adapter)) != self.merged:
            how = f"--base {needed}" if needed else "no --base"
            # In vLLM's own words, by which a client knows to try another replica.
            raise FatalError(
                f"The model {name} does not exist here: it needs a replica started with {how}"
            )
        folder = unpacked(self.artifacts, adapter, self.folder / name)
        rank = json.loads((folder / "adapter_config.json").read_bytes())["r"]
        if rank > self.max_rank:
            raise FatalError(
                f"{name} has rank {rank}, and this replica takes up to {self.max_rank}; "
                "start it with a higher training.max_rank"
            )
        return str(folder)

    def _tidy(self) -> tuple[str, ...]:
        names, now = self.published.names(), time.monotonic()
        gone = (path for path in self.folder.glob("massloop-*") if path.name not in names)
        self._withdrawn = {path: self._withdrawn.get(path, now) for path in gone}
        for path, since in self._withdrawn.items():
            if now - since >= KEEP_SECONDS:
                shutil.rmtree(path, ignore_errors=True)
        return tuple(names)


def main(max_rank: str, merged: str = "") -> None:
    home = Home.at()
    folder = home.folder("cache") / "served"
    adapter_cache = AdapterCache(
        home.artifacts(), Published(home.key_values(NAMESPACE)), folder, int(max_rank), merged
    )
    for line in sys.stdin:
        print(adapter_cache.answer(line.strip()).to_json(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
