"""Comparisons and measurements, for people to read."""

from rich import box
from rich.table import Table

from massloop.analysis.comparison import Comparison
from massloop.analysis.measurement import Measured
from massloop.analysis.summaries import Summary, summarize_comparison, summarize_measurement
from massloop.views.documents import RunWarning
from massloop_cli.output import inert, out, say
from massloop_cli.printing.runs import print_warnings


def print_comparison(found: Comparison) -> None:
    _print(summarize_comparison(found), found.warnings)


def print_measured(found: Measured) -> None:
    _print(summarize_measurement(found), found.warnings)


def _print(summary: Summary, warnings: list[RunWarning]) -> None:
    table = Table("", *map(inert, summary.headings), box=box.SIMPLE_HEAD)
    for name, cells in summary.rows.items():
        table.add_row(name, *cells)
    out.print(table)
    print_warnings(warnings)
    say("\n".join(summary.lines))
