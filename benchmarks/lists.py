"""Time and peak memory of sampling a long list: python -m benchmarks.lists

Each list is read in a process of its own. Exits with 1 if 1,000,000 rows take over 1.25 times the
memory of 100,000.
"""

import csv
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

SIZES = (100_000, 1_000_000)
TARGET = 1.25
# getrusage's peak would start at this process's own, which Linux hands on to a child.
READ = """
import re, sys, time
from pathlib import Path
from massloop.project.config import load_project
start = time.process_time()
project = load_project(Path(sys.argv[1]), [f"tasks.from={sys.argv[2]}"])
assert (project.listing.rows, len(project.tasks)) == (int(sys.argv[3]), 500)
peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]
print(time.process_time() - start, int(peak) / 1024)
"""
CONFIG = "model: {name: org/model}\ntasks: {input: '{subject}: {body}', answer: category}\n"


def rows(count):
    for n in range(count):
        body = f"Order {n * 7_919} has not come, and I was charged {n % 997} twice. " * 3
        yield {"id": f"#{n}", "subject": f"Ticket {n}", "body": body, "category": f"kind {n % 20}"}


def write(folder, count):
    with (folder / "list.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, next(rows(1)))
        writer.writeheader()
        writer.writerows(rows(count))
    with gzip.open(folder / "list.jsonl.gz", "wt", compresslevel=1) as file:
        file.writelines(json.dumps(row) + "\n" for row in rows(count))
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(folder / "list.csv"), folder / "list.parquet")
    return sorted(path.name for path in folder.glob("list.*"))


def main():
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "massloop.yaml").write_text(CONFIG)
        for count in SIZES:
            for name in write(Path(folder), count):
                command = [sys.executable, "-c", READ, folder, name, str(count)]
                printed = subprocess.check_output(command, text=True)
                figures.setdefault(name, []).append(tuple(map(float, printed.split())))
    for name, ((few_s, few_mb), (many_s, many_mb)) in figures.items():
        print(
            f"{name}: {SIZES[0]:,} rows in {few_s:.1f} s of CPU and {few_mb:.0f} MB, {SIZES[1]:,} "
            f"in {many_s:.1f} s and {many_mb:.0f} MB; memory {many_mb / few_mb:.2f}x, "
            f"target {TARGET}x"
        )
    return int(any(many[1] / few[1] > TARGET for few, many in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
