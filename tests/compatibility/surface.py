"""The names that the docs show, one a line in surface.txt. `make surface` records new ones.

A line is a kind and a name. It holds no default, limit or type, since those may change. The fields
of stored data are held by the releases' archives.
"""

import asyncio
import inspect
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from prometheus_client import REGISTRY

import massloop
from massloop import Client, strategies
from massloop.adapters.rpc import metrics as replica_metrics
from massloop.analysis.comparison import Comparison
from massloop.analysis.measurement import Measured
from massloop.domain.contract import Contract
from massloop.domain.workflow import CONTROLS, TOOLS, Workflow
from massloop.project.config import Config
from massloop.project.terms import MandateFile
from massloop_cli.conventions import VARIABLES
from massloop_controller.metrics import ControllerMetrics
from massloop_host.ports import EXPIRY
from tests.support.controller_rig import driving, until
from tools.reference import ROOT, keys, leaves, members, methods, models

RECORD = Path(__file__).with_name("surface.txt")
HEADER = "# The names that the docs show. docs/contributing.md says how one is added or removed.\n"
CHART = ROOT / "charts/massloop"
FILES = {"config": Config, "mandate": MandateFile, "workflow": Workflow, "contract": Contract}
CALLED = "workflow agents[].exemplars[].calls[].tool"
RESULTS = "status check execute compare measure lineage rebuild change audit_verify backup restore"


def commands():
    for name, command in leaves():
        yield f"command {name}"
        flags = (each.opts[0] for each in command.params if each.param_type_name == "option")
        yield from (f"command {name} {flag}" for flag in flags)
    yield from (f"variable {name}" for names in VARIABLES for name in names.split())


def python():
    yield from (f"python massloop.{name}" for name in massloop.__all__)
    yield from (f"python massloop.strategies.{name}" for name in strategies.__all__)
    for name, method in methods(Client).items():
        yield f"python Client.{name}"
        _, *parameters = inspect.signature(method).parameters
        yield from (f"python Client.{name}({each})" for each in parameters)


def written():
    for file, kind in FILES.items():
        for path, field, _ in keys(kind):
            yield f"{file} {path}"
            yield from (f"{file} {path}: {choice}" for choice in choices(field.annotation))
    for place in ("config episode.tools", "mandate tools", "workflow agents[].tools", CALLED):
        names = (*TOOLS, *CONTROLS) if place == CALLED else TOOLS
        yield from (f"{place}: {name}" for name in names)


def choices(annotation):
    for each in members(annotation):
        if get_origin(each) is Literal:
            yield from (value for value in get_args(each) if isinstance(value, str))
        elif get_origin(each) is tuple:
            yield from choices(get_args(each)[0])


def results():
    late = {"Comparison": Comparison, "Measured": Measured}
    inputs = dict.fromkeys((*FILES.values(), *Config.__bases__), "")
    for name in RESULTS.split():
        for _, kind in models(get_type_hints(getattr(Client, name), localns=late)["return"]):
            yield from (f"json {name} {path}" for path, *_ in keys(kind, seen=dict(inputs)))


def monitoring():
    async def of_a_controller():
        with tempfile.TemporaryDirectory() as folder:
            async with driving(Path(folder)) as rig:
                await until(lambda: rig.driver.loaded)
                return list(ControllerMetrics(rig.driver).families())

    replica_metrics.declare(())
    families = [*REGISTRY.collect(), *EXPIRY.collect(), *asyncio.run(of_a_controller())]
    yield from (f"metric {each.name}" for each in families if each.name.startswith("massloop_"))
    alerts = re.findall(r"alert: (\w+)", (CHART / "files/alerts.yaml").read_text())
    yield from (f"alert {name}" for name in alerts)


def chart():
    root = json.loads((CHART / "values.schema.json").read_text())

    def below(schema, prefix):
        if "$ref" in schema:
            yield from below(root["definitions"][schema["$ref"].rpartition("/")[2]], prefix)
        for each in schema.get("allOf", ()):
            yield from below(each, prefix)
        for key, each in schema.get("properties", {}).items():
            yield f"chart {prefix}{key}"
            yield from below(each, f"{prefix}{key}.")

    return below(root, "")


def present():
    """Every name that the product has, shown or not."""
    sources = (commands, python, written, results, monitoring, chart)
    return {line for source in sources for line in source()}


def quoted(text):
    """The words in a page's code spans and blocks."""
    spans = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    return {word for span in spans for word in words(span)}


def words(text):
    return [word.removesuffix("_total") for word in re.findall(r"\w+(?:-\w+)*", text)]


def shown(names, pages):
    """Those whose every word the pages quote, and the lists that the pages promise whole."""
    known = quoted("\n".join(page.read_text() for page in pages))
    return {
        line
        for line in names
        if line.startswith(("python ", "metric ", "alert ")) or known >= set(words(line)[1:])
    }


def pages():
    return [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def recorded():
    return set(RECORD.read_text().removeprefix(HEADER).splitlines())


def unannounced(gone, changelog):
    """Those whose last word the coming release's section does not quote.

    What was under a name that is gone, such as a command's flags, goes with that name.
    """
    announced = quoted(changelog.split("\n## ")[1])
    roots = [a for a in gone if not any(re.match(rf"{re.escape(b)}[ .:(\[]", a) for b in gone)]
    return sorted(line for line in roots if words(line)[-1] not in announced)


def refusal(names):
    lost = unannounced(recorded() - names, (ROOT / "CHANGELOG.md").read_text())
    advice = "These are gone. Put each back, or quote it in CHANGELOG.md with the upgrade step:"
    return "\n  ".join([advice, *lost]) if lost else ""


if __name__ == "__main__":
    names = present()
    if message := refusal(names):
        sys.exit(message)
    RECORD.write_text(HEADER + "\n".join(sorted(recorded() & names | shown(names, pages()))) + "\n")
