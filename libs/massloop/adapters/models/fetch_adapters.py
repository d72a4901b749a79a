"""Fetches adapters for one vLLM replica. Its arguments are MAX_RANK [MERGED].

vLLM may run in another Python, so its plugin starts this. Each line of input is a name, and gets a
line of output, an `Answer`.
"""

import sys

from massloop.adapters.home import Home
from massloop.adapters.models.adapter_cache import AdapterCache
from massloop.adapters.models.published import NAMESPACE, Published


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
