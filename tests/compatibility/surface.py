"""The public surface, one fact a line. `python -m tests.compatibility.surface` records additions.

An addition must only add lines, and a break must remove one. So each choice of an enumeration has
its own line, and whatever is required stands on the line of the thing that requires it.
"""

import sys
from pathlib import Path

from tests.compatibility import calling, deploying, shapes

RECORD = Path(__file__).with_name("surface.txt")
HEADER = "# What every later release must keep. docs/compatibility.md says how this file changes.\n"
SECTIONS = {
    "Commands": calling.commands,
    "Exit statuses": calling.exit_statuses,
    "Environment": calling.variables,
    "Python": calling.python,
    "Files that users write": shapes.written,
    "JSON, and the client's results": shapes.results,
    "Stored documents": shapes.stored,
    "Metrics and alerts": deploying.metrics,
    "Chart values": deploying.chart,
}


def current():
    return {title: list(dict.fromkeys(lines())) for title, lines in SECTIONS.items()}


def recorded():
    return [line for line in RECORD.read_text().splitlines() if line and not line.startswith("#")]


def difference(before, sections):
    """The lines that are gone, and those that are new."""
    now = [line for lines in sections.values() for line in lines]
    return sorted(set(before) - set(now)), sorted(set(now) - set(before))


def broken(gone, new):
    return "\n".join(
        [
            "These were released, and are gone or changed:",
            *(f"  - {line}" for line in gone),
            *(f"  + {line}" for line in new),
            "Put them back; a new field of a stored document needs exclude_if, as "
            "docs/compatibility.md shows.",
            "Only if each still works as it did (a limit is wider, a class has another name), "
            f"delete its line from {RECORD.name} by hand and run: make surface",
        ]
    )


def main():
    sections = current()
    gone, new = difference(recorded(), sections)
    if gone:
        sys.exit(broken(gone, new))
    parts = ("\n".join(["", f"# {title}", *lines, ""]) for title, lines in sections.items())
    RECORD.write_text(HEADER + "".join(parts))
    print(f"Recorded {len(new)} new lines in {RECORD.name}.")


if __name__ == "__main__":
    main()
