"""Commands that read the log and the artifacts, trace a generation, and make it again."""

import os
from pathlib import Path
from typing import Annotated

import typer

from massloop_cli.options import BestGeneration, Json, Run, client, command_line, given
from massloop_cli.output import note, print_json, say
from massloop_cli.printing.provenance import lineage_lines, rebuilt_lines

Generation = Annotated[int, typer.Option(metavar="N")]


def status(
    run: Annotated[str | None, typer.Argument(help="Without one, list the runs.")] = None,
    as_json: Json = False,
) -> None:
    """Show one run, or list them all."""
    from massloop_cli.printing.run_list import print_runs
    from massloop_cli.printing.runs import print_run

    if run is not None and as_json:
        print_json(client().status(run))
    elif run is not None:
        found = client().status(run)
        print_run(found, next_steps=found.goal == "loop" and found.status != "running")
    elif as_json:
        print_json([one.model_dump(mode="json") for one in client().runs()])
    elif runs := client().runs():
        print_runs(runs)
    else:
        say(f"No runs yet. Start one: {command_line('run CONFIG')}")
        if os.environ.get("MASSLOOP_KEYS") and not (
            given.get("server") or os.environ.get("MASSLOOP_SERVER")
        ):
            note("massloop: that is of this home. For a deployment's runs, give --server")


def events(
    run: Run,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the run stops.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Print a run's events."""
    from massloop_cli.printing.runs import event_line

    for event in client().events(run, follow=follow):
        say(event_line(event, as_json))


def show(
    id: Annotated[
        str, typer.Argument(help="A work id such as g1/TASK/trial-0, or 8+ digits of a digest.")
    ],
    run: Annotated[str | None, typer.Option(help="Default: the latest run that has it.")] = None,
    as_json: Json = False,
) -> None:
    """Show an episode, a verdict, a proposal or a workflow.

    `events` prints the ids of a run's work, such as g1/TASK/proposal-1 and g1/training.
    """
    from massloop_cli.printing.runs import print_shown

    (print_json if as_json else print_shown)(client().show(id, run=run))


def replay(
    run: Run,
    until: Annotated[int | None, typer.Option(metavar="N", help="Stop after event N.")] = None,
    as_json: Json = False,
) -> None:
    """Replay the log, with no model, and show the state."""
    from massloop_cli.printing.runs import print_run

    (print_json if as_json else print_run)(client().replay(run, until=until))


def export(
    run: Run,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    generation: BestGeneration = None,
    as_json: Json = False,
) -> None:
    """Write a run's workflow, adapter, dataset and trajectories, and what it takes to call them."""
    from massloop.audit.statement import STATEMENT_FILE, read_statement

    folder = client().export(run, generation=generation, to=to)
    if (folder / STATEMENT_FILE).exists():
        for what in read_statement(folder)[0].gone:
            note(f"massloop: left out {what}")
    else:
        note("This is not a promoted generation, so it has no signed statement; see its README.md.")
    names = sorted(entry.name for entry in folder.iterdir())
    if as_json:
        print_json({"folder": str(folder), "entries": list(names)})
    else:
        say(f"Wrote {', '.join(names)} to {folder}")


def lineage(
    run: Run,
    generation: Annotated[
        int | None, typer.Option(metavar="N", help="Default: the one in service.")
    ] = None,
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
    """Make a dataset and adapter again. Exits with 1 unless they match the record."""
    rebuilt = client().rebuild(run, generation=generation)
    if as_json:
        print_json(rebuilt)
    else:
        say("\n".join(rebuilt_lines(rebuilt)))
    raise typer.Exit(0 if rebuilt.matches else 1)
