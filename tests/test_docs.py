"""The docs against the product."""

import re
from pathlib import Path

import pytest
import typer

from massloop import Client
from massloop.project.terms import MandateFile
from massloop.v1.events_pb2 import Event, StopReason
from massloop_cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        found = path.parent / target if target else path
        assert found.exists(), target
        assert not anchor or anchor in anchors(found), anchor


def test_every_event_and_stop_reason_is_described():
    kinds = [field.name for field in Event.DESCRIPTOR.oneofs_by_name["payload"].fields]
    reasons = [name.removeprefix("STOP_REASON_").lower() for name in StopReason.keys()[1:]]
    missing = [name for name in (*kinds, *reasons) if f"`{name}`" not in page("events")]
    assert missing == ["checkpoint_signed"]  # It is never in the log; the audit page has it.


def test_every_command_and_client_method_is_listed():
    commands = typer.main.get_command(app).commands
    methods = [name for name in dir(Client) if not name.startswith("_")]
    listed = page("commands")
    assert [name for name in (*commands, *methods) if not re.search(rf"`{name}[` ]", listed)] == []


def test_every_key_of_a_mandate_is_described():
    keys = []
    for name, field in MandateFile.model_fields.items():
        inner = getattr(field.annotation, "model_fields", None)
        keys += [f"{name}.{key}" for key in inner] if inner else [name]
    assert [key for key in keys if f"`{key}`" not in page("governance")] == []
