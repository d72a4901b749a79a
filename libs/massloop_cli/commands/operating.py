"""Commands that stop a run that something else is driving."""

from massloop_cli.options import Home, Json, Run, Server, client, command_line
from massloop_cli.output import print_json, say


def pause(run: Run, as_json: Json = False, home: Home = None, server: Server = None) -> None:
    """Hand out no more of a run's work, until it is resumed."""
    status = client().pause(run)
    if as_json:
        print_json(status)
    else:
        say(f"Run {status.run} is {status.status}. Finished work is kept.")
        say(f"To go on: {command_line(f'resume {status.run}')}")


def cancel(run: Run, as_json: Json = False, home: Home = None, server: Server = None) -> None:
    """End a run for good, and call off its work."""
    status = client().cancel(run)
    if as_json:
        print_json(status)
    else:
        say(f"Run {status.run} is cancelled. What it made can still be exported, or forked.")
