"""The `massloop` command."""

import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from massloop.errors import MassloopError
from massloop_cli.commands import (
    admin,
    audit,
    console,
    governing,
    lineage,
    measuring,
    queries,
    running,
    secrets,
    serving,
)
from massloop_cli.conventions import epilog
from massloop_cli.options import Home, Server
from massloop_cli.output import note, say

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for command in (
    running.init,
    running.check,
    running.run,
    running.resume,
    running.pause,
    running.cancel,
    running.fork,
    running.execute,
    serving.serve,
):
    app.command(rich_help_panel="Run")(command)
for look in (queries.status, queries.events, queries.show, queries.replay, queries.export):
    app.command(rich_help_panel="Look")(look)
for study in (measuring.compare, measuring.measure):
    app.command(rich_help_panel="Look")(study)
for trace in (lineage.lineage, lineage.rebuild, admin.clean):
    app.command(rich_help_panel="Look")(trace)
for view in (console.console, console.report):
    app.command(rich_help_panel="Look")(view)
for keep in (admin.backup, admin.restore):
    app.command(rich_help_panel="Run")(keep)
app.command(rich_help_panel="Govern")(governing.keygen)
app.command(rich_help_panel="Govern")(governing.rollback)
app.add_typer(governing.mandate, name="mandate", rich_help_panel="Govern")
app.add_typer(governing.changes, name="changes", rich_help_panel="Govern")
app.add_typer(secrets.secrets, name="secrets", rich_help_panel="Govern")
app.add_typer(audit.audit, name="audit", rich_help_panel="Govern")


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"massloop {version('massloop')}")
        raise typer.Exit


@app.callback(epilog=epilog())
def _options(
    home: Home = None,
    server: Server = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """One model runs teams of agents, judges them, rewrites their workflows, and learns."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except (MassloopError, OSError) as error:
        note("\n".join([f"massloop: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(getattr(error, "exit_status", 1))
