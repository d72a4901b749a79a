"""A config's `tools`, and what a mandate says of them."""

import pytest
import yaml

from massloop.client.check import excess_over_terms
from massloop.client.mandates import draw_up
from massloop.domain.documents import digest_of
from massloop.domain.tools import OwnTool
from massloop.errors import InputError
from massloop.governance.mandate import GrantedTask
from massloop.project.config import load_project, override_settings
from tests.support.shop import write_shop

REFUND = {"python": "shop:refund", "side_effects": True}


def named(entries):
    """In place of starting them."""
    names = [entry.python.partition(":")[2] for entry in entries]
    return [
        [OwnTool(name=name, description="Do.", parameters={}, side_effects=name == "refund")]
        for name in names
    ]


def load(folder, **config):
    return load_project(write_shop(folder, **config), describe=named)


def test_a_function_is_described_by_its_signature_and_docstring(tmp_path):
    settings = load_project(write_shop(tmp_path)).settings
    assert settings.episode.tools == ("find_order",)
    tool = settings.own_tools["find_order"]
    assert (tool.description, tool.side_effects) == ("Look an order up.", False)
    assert tool.parameters == {
        "type": "object",
        "properties": {
            "number": {"type": "integer", "description": "As on the receipt."},
            "verbose": {"type": "boolean", "default": False},
        },
        "required": ["number"],
        "additionalProperties": False,
    }
    assert override_settings(settings, ["generations=3"]).tools == settings.tools
    with pytest.raises(InputError, match="a run keeps its tools"):
        override_settings(settings, ["tools=[]"])


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"tools": [{"python": "shop:find_ordr"}]}, "Did you mean find_order?"),
        ({"tools": [{"python": "shop:refund"}]}, "allow that with `side_effects: true`"),
        ({"tools": [REFUND, REFUND]}, "has the name of a tool of `python: shop:refund`"),
        ({"tools": [{}]}, "exactly one of `python` and `mcp`"),
        ({"episode": {"tools": ["find_ordr"]}}, "Did you mean find_order?"),
        ({"sandbox": {"readable": ["shop.py"]}}, "may hold credentials"),
        ({"sandbox": {"readable": [".env"]}}, "may hold credentials"),
        ({"tools": [{"mcp": {"url": "http://a.test/?api_key=hunter2"}}]}, "write ${NAME}"),
        ({"tools": [{"mcp": {"url": "http://me:hunter2@a.test"}}]}, "write ${NAME}"),
        ({"tools": [{"mcp": {"command": ["serve", "--token", "hunter2"]}}]}, "write ${NAME}"),
        ({"tools": [{"mcp": {"command": ["serve", "-H", "A: Bearer hunter2"]}}]}, "write ${NAME}"),
        ({"tools": [{"mcp": {"command": ["serve", "--api-key=hunter2"]}}]}, "write ${NAME}"),
        (
            {"tools": [{"mcp": {"url": "http://a.test", "headers": {"Authorization": "hunter2"}}}]},
            "write ${NAME}",
        ),
        ({"tools": [{"python": "shop:find_order", "env": ["A=hunter2"]}]}, "not its value"),
    ],
)
def test_a_mistake_is_named_and_a_secret_is_not_repeated(tmp_path, config, words):
    with pytest.raises(InputError) as caught:
        load(tmp_path, **config)
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_a_mandate_names_the_code_and_the_side_effects_that_it_allows(tmp_path):
    project = load(tmp_path, tools=[{"python": "shop:find_order"}, REFUND])
    task = GrantedTask(id="any", split="train", task=digest_of(b""))
    mandate = draw_up(project.settings, None, [task], {}, "0" * 64)
    assert (mandate.tools, mandate.side_effects) == (("find_order", "refund"), ("refund",))
    assert mandate.own_tools["refund"].origin == "python: shop:refund"
    assert mandate.forbids(project.settings) == ""
    with (tmp_path / "shop.py").open("a") as file:
        file.write("# changed\n")
    assert mandate.forbids(load_project(tmp_path, describe=named).settings) == "tools"


@pytest.mark.parametrize(
    ("terms", "excess"),
    [
        ({"network": True}, "tools.side_effects"),
        ({"side_effects": ["refund"], "network": ["b.test"]}, "sandbox.network"),
        ({"side_effects": ["refund"], "network": ["a.test", "b.test"]}, ""),
    ],
)
def test_a_written_mandate_must_allow_side_effects_and_hosts(tmp_path, terms, excess):
    (tmp_path / "mandate.yaml").write_text(yaml.safe_dump(terms))
    project = load(tmp_path, tools=[REFUND], sandbox={"network": ["a.test"]})
    assert excess_over_terms(project, looping=True).rpartition(" ")[2] == excess


def test_an_exemplar_keeps_the_types_of_an_own_tools_arguments(tmp_path):
    call = {"tool": "find_order", "arguments": {"number": 7}}
    agent = {"id": "a", "role": "R", "instruction": "I"}
    agent["exemplars"] = [{"prompt": "7?", "calls": [call]}]
    (tmp_path / "team.yaml").write_text(yaml.safe_dump({"agents": [agent]}))
    team = load(tmp_path, workflow="team.yaml").tasks[0].workflow
    assert team.agents[0].exemplars[0].calls[0].arguments == {"number": 7}
