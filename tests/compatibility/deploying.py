"""The surface that a deployment rests on: metrics, alerts and the chart's values."""

import asyncio
import json
import re
import tempfile
from pathlib import Path

import yaml
from prometheus_client import REGISTRY

from massloop.adapters.rpc import metrics as replica_metrics
from massloop.governance.mandate import SERVICES
from massloop_controller.limits import REFUSED
from massloop_controller.metrics import ControllerMetrics
from massloop_host.ports import EXPIRY
from tests.controller.rig import driving, until

CHART = Path(__file__).parents[2] / "charts/massloop"


def metrics():
    replica_metrics.declare(SERVICES)
    # These two have no series until they are used.
    replica_metrics.LOSS.labels("train")
    REFUSED.labels("act")
    families = [*REGISTRY.collect(), *EXPIRY.collect(), *asyncio.run(_of_a_controller())]
    lines = set()
    for family in families:
        labels = sorted({label for sample in family.samples for label in sample.labels} - {"le"})
        if family.name.startswith("massloop_"):
            lines.add(f"{family.name}{{{', '.join(labels)}}}: {family.type}")
    yield from sorted(lines)
    for name in re.findall(r"alert: (\w+)", (CHART / "files/alerts.yaml").read_text()):
        yield f"alert {name}"


async def _of_a_controller():
    with tempfile.TemporaryDirectory() as folder:
        async with driving(Path(folder)) as rig:
            collector = ControllerMetrics(rig.driver)
            await until(lambda: rig.driver.loaded)
            return list(collector.families())


def chart():
    root = json.loads((CHART / "values.schema.json").read_text())
    yield from _values(root, root, yaml.safe_load((CHART / "values.yaml").read_text()), "values")


def _values(root, schema, default, path):
    parts = list(_parts(root, schema))
    below = {key: each for part in parts for key, each in part.get("properties", {}).items()}
    for key, each in below.items():
        yield from _values(root, each, (default or {}).get(key), f"{path}.{key}")
    if not below:
        # Each release names its own images.
        shown = default is not None and not re.search(r"\.(image|light|train|vllm)$", path)
        yield f"{path} = {json.dumps(default)}" if shown else path
        for choice in (choice for part in parts for choice in part.get("enum", ())):
            yield f"{path} may be {json.dumps(choice)}"


def _parts(root, schema):
    if "$ref" in schema:
        yield from _parts(root, root["definitions"][schema["$ref"].rpartition("/")[2]])
    for each in schema.get("allOf", ()):
        yield from _parts(root, each)
    yield schema
