"""Search beside gepa and DSPy: python -m benchmarks.peers FOLDER --data DATA

FOLDER keeps each trial that has ended and every reply, so the same command goes on after a stop.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path

import httpx2
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from benchmarks.peers import ours
from benchmarks.peers.account import Account
from benchmarks.peers.table import OURS, table
from benchmarks.peers.tasks import MODEL, PORT, TASKS
from benchmarks.peers.trial import Bench

SIDES = ("peers", "ours")


@contextmanager
def served(folder: Path, model: str) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.peers.server", folder, "--model", model]
    url = f"http://127.0.0.1:{PORT}"
    with subprocess.Popen([*command, "--port", str(PORT)]) as server:
        try:
            Retrying(
                retry=retry_if_exception_type(httpx2.ConnectError),
                stop=lambda _: server.poll() is not None,
                wait=wait_fixed(1),
            )(Account(url, "start").model)
            yield url
        finally:
            server.terminate()


def measure(options: argparse.Namespace) -> None:
    folder = options.folder
    try:
        rows = {name: TASKS[name].read(options.data) for name in options.tasks}
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing; docs/results.md says what DATA holds")
    with nullcontext(options.server) if options.server else served(folder, options.model) as url:
        benches = [Bench(folder, url, name, rows[name]) for name in rows]
        if "peers" in options.run:
            from benchmarks.peers import theirs  # DSPy and its embedder are slow to import.

            theirs.run(benches, options.seeds)
        if "ours" in options.run:
            search = partial(ours.search, folder / "projects", options.set)
            for seed in options.seeds:
                for bench in benches:
                    bench.result(options.name, search, seed, options.split)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("--data", type=Path, help="the folder that holds banking77/ and xquad/")
    parser.add_argument(
        "--run", nargs="*", choices=SIDES, default=SIDES, help="none, for the table"
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument(
        "--split", choices=("test", "dev"), default="test", help="dev, to tune ours"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for ours")
    parser.add_argument(
        "--name", default=OURS, help="for ours; a name that has a result is not run"
    )
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--server", metavar="URL", help="of a running benchmarks.peers.server")
    given = parser.parse_args()
    if given.run and not given.data:
        parser.error("--data is needed")
    if given.run:
        with redirect_stdout(sys.stderr):
            measure(given)
    print(table(given.folder, given.split, given.name))
