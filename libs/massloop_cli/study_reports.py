"""Comparisons and measurements, for people to read."""

from rich import box
from rich.table import Table

from massloop.analysis.comparison import Comparison
from massloop.analysis.measurement import Measured
from massloop.analysis.summaries import Told, tell_comparison, tell_measured
from massloop_cli.output import inert, out, say


def print_comparison(found: Comparison) -> None:
    _print(tell_comparison(found))


def print_measured(found: Measured) -> None:
    _print(tell_measured(found))


def _print(told: Told) -> None:
    table = Table("", *map(inert, told.headings), box=box.SIMPLE_HEAD)
    for name, cells in told.rows.items():
        table.add_row(name, *cells)
    out.print(table)
    say("\n".join(told.lines))
