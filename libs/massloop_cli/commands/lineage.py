"""Commands that trace a generation, and make it again."""

from typing import Annotated

import typer

from massloop_cli.options import Json, Run, client
from massloop_cli.output import print_json, say
from massloop_cli.printing.provenance import lineage_lines, rebuilt_lines

Generation = Annotated[int, typer.Option(metavar="N")]


def lineage(
    run: Run,
    generation: Generation,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every episode and verdict.")
    ] = False,
) -> None:
    """Show on whose authority a generation exists, and what it was made of."""
    found = client().lineage(run, generation=generation)
    if as_json:
        print_json(found)
    else:
        say("\n".join(lineage_lines(found)))


def rebuild(run: Run, generation: Generation, as_json: Json = False) -> None:
    """Derive a ranking, dataset and adapter again. Exits with 1 unless all match the record."""
    rebuilt = client().rebuild(run, generation=generation)
    if as_json:
        print_json(rebuilt)
    else:
        say("\n".join(rebuilt_lines(rebuilt)))
    raise typer.Exit(0 if rebuilt.matches else 1)
