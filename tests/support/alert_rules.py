"""The chart's alerts and dashboard, and the series that they ask for."""

import json
import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ALERTS_FILE = ROOT / "charts/massloop/files/alerts.yaml"
ALERTS = {
    rule["alert"]: rule for rule in yaml.safe_load(ALERTS_FILE.read_text())["groups"][0]["rules"]
}
PANELS = json.loads((ROOT / "charts/massloop/files/dashboard.json").read_text())["panels"]
QUERIES = [
    target["expr"].replace("$namespace", ".*").replace("$__rate_interval", "5m")
    for panel in PANELS
    for target in panel.get("targets", ())
]


def selectors(query):
    """Each metric in a query, with its matchers as (label, operator, value)."""
    for name, matchers in re.findall(r"\b((?:massloop|process)_\w+)(\{[^}]*\})?", query):
        yield name, re.findall(r'(\w+)(=~|!=|=)"([^"]*)"', matchers)
