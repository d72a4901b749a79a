"""Commands that trace a generation, make it again, and clean up after it."""

from pathlib import Path
from typing import Annotated

import typer

from massloop_cli.options import Home, Json, Principals, Run, Server, client
from massloop_cli.output import print_json, say
from massloop_cli.provenance import cleaned_lines, lineage_lines, rebuilt_lines

Generation = Annotated[int, typer.Option(metavar="N")]


def lineage(
    run: Run,
    generation: Generation,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every episode and verdict.")
    ] = False,
    home: Home = None,
    server: Server = None,
) -> None:
    """Show on whose authority a generation exists, and what it was made of."""
    found = client().lineage(run, generation=generation)
    if as_json:
        print_json(found)
    else:
        say("\n".join(lineage_lines(found)))


def rebuild(
    run: Run,
    generation: Generation,
    as_json: Json = False,
    home: Home = None,
    server: Server = None,
) -> None:
    """Derive a ranking, dataset and adapter again. Exits with 1 unless all match the record."""
    rebuilt = client().rebuild(run, generation=generation)
    if as_json:
        print_json(rebuilt)
    else:
        say("\n".join(rebuilt_lines(rebuilt)))
    raise typer.Exit(0 if rebuilt.matches else 1)


def clean(
    derived: Annotated[
        bool, typer.Option("--derived", help="Also datasets and adapters that can be rebuilt.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    trust: Principals = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Remove orphans, snapshots and checkpoints of finished work, and caches."""
    cleaned = client().clean(derived=derived, dry_run=dry_run, trust=trust or ())
    if as_json:
        print_json(cleaned)
    else:
        say("\n".join(cleaned_lines(cleaned)))


def statement(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that export wrote.")],
    trust: Annotated[
        list[Path], typer.Option(metavar="KEY.pub", help="The key that signed the grant.")
    ],
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Check an export offline. Exits with 1 unless its statement and its files hold."""
    checked = client().audit_statement(folder, trust=trust)
    if as_json:
        print_json(checked)
    elif checked.ok:
        say(
            f"The statement holds: generation {checked.generation} of run {checked.run}, under "
            f"mandate {checked.mandate[:12]}, was {checked.status} after {checked.events} events."
        )
        if checked.adapter:
            say(f"adapter/ is the adapter that was promoted, {checked.adapter}.")
    else:
        say("\n".join(["The statement does not hold.", *checked.problems]))
    raise typer.Exit(0 if checked.ok else 1)
