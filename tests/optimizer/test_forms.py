import json

import pytest
from jsonschema import Draft202012Validator

from massloop.adapters.models.structured import ANSWER_CHARS_PER_TOKEN
from massloop.domain.schemas import violation
from massloop.domain.workflow import TOOLS
from massloop_optimizer.edit_options import edit_options
from massloop_optimizer.edit_presets import Presets
from massloop_optimizer.forms import Limits, edits_schema, read_edits
from massloop_optimizer.whole import whole_schema
from tests.support.proposals import SOLO, agent, team

CONTRACT = {
    "report": {"type": "object"},
    "checks": [{"name": "no_leak", "claim": "split"}],
    "bounds": [{"field": "sharpe", "below": 10}],
}
CHAIN = team(*(agent(name, contract=CONTRACT) for name in "abc"), hops=["ab", "bc"])


def nodes(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in [*inner, *([schema["items"]] if "items" in schema else [])]:
        yield from nodes(part)


def longest(schema):
    """What a model that never stops by itself would write."""
    if "anyOf" in schema:
        return max(map(longest, schema["anyOf"]), key=lambda value: len(json.dumps(value)))
    match schema["type"]:
        case "object":
            return {name: longest(part) for name, part in schema["properties"].items()}
        case "array":
            return [longest(schema["items"])] * schema["maxItems"]
        case "string":
            return max(schema["enum"], key=len) if "enum" in schema else "x" * schema["maxLength"]
        case "null":
            return None
        case "boolean":
            return False
    return schema.get("maximum", 1)


@pytest.mark.parametrize("tokens", [32, 120, 300, 4_096])
@pytest.mark.parametrize("workflow", [SOLO, CHAIN])
def test_schemas_are_strict_and_bounded(tokens, workflow):
    limits = Limits(tokens, 10, TOOLS)
    for schema in (
        edits_schema(edit_options(workflow, limits, Presets()), limits),
        whole_schema(None, limits),
    ):
        Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object"
        for node in nodes(schema):
            if node.get("type") == "object":
                assert node["required"] == list(node["properties"])
                assert node["additionalProperties"] is False
            if node.get("type") == "string":
                assert node.get("enum") or node["maxLength"] > 0


@pytest.mark.parametrize("tokens", [100, 120, 300, 511, 512, 4_096])
def test_the_longest_answer_fits_the_allowance(tokens):
    limits = Limits(tokens, 10, TOOLS)
    schemas = [edits_schema(edit_options(CHAIN, limits, Presets()), limits)]
    for schema in schemas if limits.roomy else [*schemas, whole_schema(None, limits)]:
        written = json.dumps(longest(schema), separators=(",", ":"))
        assert len(written) <= tokens * ANSWER_CHARS_PER_TOKEN * 1.05


def test_edits_that_cannot_apply_are_not_offered():
    limits = Limits(120, 1, TOOLS)
    options = edit_options(SOLO, limits, Presets(["answer.txt"]))
    assert set(options) == {
        "require_file",
        "set_report",
        "add_check",
        "set_instruction",
        "set_role",
    }
    assert options["set_role"]["agent"]["enum"] == ["a"]
    assert edits_schema(options, limits)["properties"]["edits"]["maxItems"] == 1


@pytest.mark.parametrize(("tokens", "offered"), [(511, False), (512, True)])
def test_tools_and_the_reading_are_offered_only_with_a_large_allowance(tokens, offered):
    limits = Limits(tokens, 10, ("write_file",))
    options, whole = edit_options(SOLO, limits, Presets()), whole_schema(SOLO, limits)["properties"]
    found = ["set_tools" in options, "set_reading" in options, "reading" in whole]
    assert [*found, "tools" in whole["agents"]["items"]["properties"]] == [offered] * 4
    assert "'run'" not in str((options, whole))


def test_hops_are_offered_as_what_they_would_be():
    options = edit_options(CHAIN, Limits(4_096, 10, TOOLS), Presets())
    assert options["add_hop"]["hop"]["enum"] == ["a -> c"]
    assert options["add_return"]["hop"]["enum"] == ["b -> a", "c -> a", "c -> b"]
    assert options["remove_hop"]["hop"]["enum"] == ["a -> b", "b -> c"]


def test_every_small_edit_on_offer_gives_a_new_workflow():
    limits = Limits(120, 10, TOOLS)
    variants = edits_schema(edit_options(CHAIN, limits, Presets(["x"])), limits)["properties"][
        "edits"
    ]["items"]
    assert len(variants["anyOf"]) == 15
    for variant in variants["anyOf"]:
        assert read_edits({"edits": [longest(variant)]}, CHAIN, Presets()) != CHAIN


def test_a_small_model_cannot_copy_what_is_there():
    workflow = team(agent("a", contract=CONTRACT | {"files": ["x"]}))
    options = edit_options(workflow, Limits(120, 10, TOOLS), Presets(["x"]))
    assert "require_file" not in options
    for schema, old in (
        (options["set_instruction"]["instruction"], "Work."),
        (options["set_role"]["role"], "Worker"),
        (options["add_check"]["check"]["anyOf"][0]["properties"]["name"], "no_leak"),
    ):
        assert violation(schema, old)
        assert not violation(schema, f"{old}s")
