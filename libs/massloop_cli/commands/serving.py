"""The command that starts servers."""

import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from massloop.errors import InputError
from massloop_cli.commands.predicting import opened
from massloop_cli.options import Sets, given
from massloop_cli.output import note


def serve(
    services: Annotated[
        list[str],
        typer.Argument(
            help="all, or some of controller, executor, evaluator, optimizer, selector, trainer "
            "and authority. Or: model [CONFIG] [-- more flags for vLLM]. Or: workflow RUN, for a "
            "run or a folder that export wrote."
        ),
    ],
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Default: 127.0.0.1:7410 for a controller, 7411 to 7416 for others, and 7430 for "
            "a workflow.",
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="Short for --listen 127.0.0.1:PORT.")
    ] = None,
    replica: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[dns:]HOST:PORT",
            help="For a controller: a process that serves work; with dns:, each address of HOST.",
        ),
    ] = None,
    slots: Annotated[int, typer.Option(min=0, help="A cap on executors.slots; 0 for none.")] = 0,
    trust: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="KEY.pub", help="For a controller: principals to trust, one key a line."
        ),
    ] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    drain_seconds: Annotated[
        int, typer.Option(min=0, max=604_800, help="After SIGTERM, how long work in hand may take.")
    ] = 25,
    python: Annotated[str | None, typer.Option(help="For model: the Python that has vLLM.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="For model: serve this merged base.")
    ] = None,
    generation: Annotated[
        int | None, typer.Option(metavar="N", help="For workflow. Default: the best so far.")
    ] = None,
    sets: Sets = None,
) -> None:
    """Serve a run's workflow as OpenAI's API, or start the services, or vLLM for a config."""
    if port is not None:
        _refuse("an address that --port gives", listen=listen)
        listen = f"127.0.0.1:{port}"
    of_services = {"replica": replica, "slots": slots, "trust": trust, "metrics": metrics}
    if services[0] == "workflow":
        _refuse("serve workflow", **of_services, python=python, base=base)
        _serve_workflow(services[1:], listen or "127.0.0.1:7430", generation, sets, drain_seconds)
        return
    _refuse(f"serve {services[0]}", generation=generation is not None)
    if services[0] == "model":
        _refuse("serve model", **of_services)
    else:
        _refuse("massloop's own services", python=python, base=base, set=sets)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # The imports take seconds.
    from massloop.adapters.home import Home as Folder
    from massloop_cli.serve_model import serve_model
    from massloop_host.serve import serve_services

    folder = Folder.at(given.get("home"))
    if services[0] != "model":
        serve_services(
            folder, services, listen, replica or [], slots, trust or [], metrics, drain_seconds
        )
        return
    config, extra = Path("massloop.yaml"), services[1:]
    if extra and not extra[0].startswith("-"):
        config = Path(extra.pop(0))
    serve_model(folder, config, sets or [], listen, python, extra, base)


def _serve_workflow(
    names: list[str], address: str, generation: int | None, sets: Sets, drain_seconds: int
) -> None:
    if len(names) != 1:
        raise InputError("name one run or exported folder, as in massloop serve workflow last")
    from massloop.inference import server

    with opened(names[0], generation, sets or ()) as predictor:
        what = f"generation {predictor.recipe.generation} of run {predictor.recipe.run}"
        server.serve(predictor, address, drain_seconds, lambda at: note(f"Serving {what} at {at}"))


def _refuse(subject: str, **flags: object) -> None:
    if used := [name for name, value in flags.items() if value]:
        raise InputError(f"--{used[0]} does not apply to {subject}; leave it out")
