"""Run an example on a public data set, as a user would: python -m benchmarks.public_lists NAME DATA

NAME is banking77 or gsm8k, and DATA the folder of its files as they were published. The run is
then replayed and audited. It needs only the `massloop` command, so it can try an installed wheel.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {"banking77": ("train.csv", "test.csv"), "gsm8k": ("train.jsonl", "test.jsonl")}


def main(name: str, data: Path, folder: Path, overrides: list[str]) -> int:
    for file in FILES[name]:
        if not (data / file).is_file():
            sys.exit(f"{data / file} is missing; examples/{name}/README.md says where to get it")
    if folder.exists():
        sys.exit(f"{folder} holds an earlier run; remove it, or name another with --folder")
    shutil.copytree(ROOT / "examples" / name, folder)
    for file in FILES[name]:
        shutil.copyfile(data / file, folder / file)
    config = ["massloop.yaml", *(f"--set={each}" for each in overrides)]
    audit = ["audit", "verify", "last", "--trust", "home/keys/principal.pub"]
    commands = (["check", *config], ["run", *config], ["replay", "last"], audit)
    for command in commands:
        print(f"\n$ massloop {' '.join(command)}", flush=True)
        started, before = time.monotonic(), _cpu_seconds()
        program = [sys.executable, "-m", "massloop_cli", "--home", "home", *command]
        status = subprocess.run(program, cwd=folder, check=False).returncode
        print(f"({time.monotonic() - started:.0f} s, with {_cpu_seconds() - before:.0f} s of CPU)")
        if status:
            return status
    return 0


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=FILES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--folder", type=Path, help="for the project and its home: build/NAME")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    sys.exit(main(given.name, given.data, given.folder or Path("build", given.name), given.set))
