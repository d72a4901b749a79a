"""Each family's real template: the parsers that are chosen, and with `make parsers` what they do.

MASSLOOP_TEST_VLLM is the Python that has vLLM.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from massloop.adapters.models.template import load_tokenizer
from massloop.adapters.models.vllm import PLUGIN_FOLDER
from massloop.adapters.models.wire import tool_json
from massloop.domain.conversation import Message, Turn
from massloop.errors import InputError
from massloop_trainer.windows import sequences_of
from tests.support.families import (
    FAMILIES,
    FURTHER,
    WRITE,
    make_family,
    parsing_of,
    recorded,
    template_of,
)
from tests.support.trajectories import conversation

KNOWN = FAMILIES | (FURTHER if os.environ.get("MASSLOOP_TEST_TEMPLATES") else {})
SWITCHED = ("qwen3", "qwen3_5_nothink", "qwen3_6", "glm4moe", "glm4_7", "gemma4", "gemma4_v10")
MODES = [(name, None) for name in KNOWN] + [(name, not KNOWN[name].thinks) for name in SWITCHED]
VERDICT = {"type": "object", "properties": {"better": {"enum": ["A", "B"]}}, "required": ["better"]}


@pytest.mark.parametrize("name", KNOWN)
def test_a_family_gets_its_parsers(tmp_path, name):
    family, parsing = KNOWN[name], parsing_of(make_family(tmp_path / "model", name))
    assert (parsing["tool"], parsing["reasoning"]) == (family.tool, family.reasoning)
    assert bool(parsing["forms"]) == (
        family.tool in ("hermes", "qwen3_coder", "glm47", "llama3_json")
    )
    if family.reasoning in ("qwen3", "glm47"):
        assert parsing["options"] == {"enable_thinking": family.thinks}
        assert parsing["forms"]["thinks"] == family.thinks


def test_the_grammar_has_the_blank_line_only_where_the_template_writes_it(tmp_path):
    forms = parsing_of(make_family(tmp_path / "model", "qwen3_6"))["forms"]
    assert (forms["on"]["opening"], forms["on"]["before_calls"]) == ("", "\n\n")
    assert (forms["off"]["opening"], forms["off"]["before_calls"]) == (None, "")


def test_an_unknown_family_is_refused_until_its_parser_is_named(tmp_path):
    folder = make_family(tmp_path / "model", "laguna_v4")
    with pytest.raises(InputError, match="-- --tool-call-parser NAME"):
        parsing_of(folder)
    assert parsing_of(folder, "--tool-call-parser", "poolside_v1")["tool"] == "poolside_v1"


def test_the_users_flags_are_heeded(tmp_path):
    folder = make_family(tmp_path / "model", "qwen3_5_nothink")
    assert not parsing_of(folder, "--tool_call_parser=qwen3_xml")["forms"]
    flag = "--default-chat-template-kwargs"
    assert parsing_of(folder, flag, '{"a": 1}')["options"] == {"enable_thinking": False, "a": 1}
    assert parsing_of(folder, f'{flag}={{"enable_thinking": true}}')["forms"]["thinks"]
    with pytest.raises(InputError, match="a JSON object"):
        parsing_of(folder, flag, "yes")
    (tmp_path / "other.jinja").write_text(template_of("glm5"))
    assert parsing_of(folder, "--chat-template", str(tmp_path / "other.jinja"))["tool"] == "glm47"


def test_a_model_whose_prompts_vllm_writes_is_served_and_not_trained(tmp_path):
    folder = make_family(tmp_path / "model", "llama3")
    (folder / "config.json").write_text('{"model_type": "deepseek_v4"}')
    assert parsing_of(folder, training=False)["reasoning"] == "deepseek_v4"
    with pytest.raises(InputError, match="does not show tools"):
        parsing_of(folder)


def replies_of(folder, family, switch):
    """A recorded conversation's turns, as they are trained on, and then some that are misspelt."""
    tokenizer, thinks = load_tokenizer(str(folder)), family.thinks if switch is None else switch
    options = {} if switch is None else {"enable_thinking": switch}
    # Gemma's first template shows reasoning only before a call.
    reasoning = "It is done." if thinks and family.tool != "gemma4" else ""
    answer = Message(role="assistant", reasoning=reasoning, content='{"better": "A"}')
    messages = [*recorded(2, thinks=thinks), answer]
    turns = [Turn(message=one, supervised=one.role == "assistant") for one in messages]
    talk = conversation(*turns, tools=(WRITE,))
    made = sequences_of(tokenizer, talk, use_sampled=False, options=options)
    spans = [one.token_ids[a:b] for one in made for a, b in one.supervised]
    plain = {"messages": [{"role": "user", "content": "Go."}], "chat_template_kwargs": options}
    calling = {"tools": [tool_json(WRITE)], "tool_choice": "required", "parallel_tool_calls": False}
    shaped = {"type": "json_schema", "json_schema": {"name": "reply", "schema": VERDICT}}
    for ids, message in zip(spans, [m for m in messages if m.role == "assistant"], strict=True):
        calls = [[call.name, json.loads(call.arguments)] for call in message.tool_calls]
        text, stop = tokenizer.decode(ids[:-1]), tokenizer.decode(ids[-1:])
        reply = {"request": plain | (calling if calls else {"response_format": shaped})}
        meant = {"reasoning": message.reasoning, "content": message.content, "calls": calls}
        yield reply | {"text": text, "stop": stop, "meant": meant}
        spelt = [("</think>\n", "</think>"), ("</think>", "</think> "), ("[1, 2]", "[1,2]")]
        spelt += [("True", "true"), ("true", "True"), ("\n</tool", "</tool"), ("Part", "Part" * 20)]
        for other in {text.replace(*pair) for pair in spelt} - {text}:
            if family.tool in ("hermes", "qwen3_coder", "glm47", "llama3_json"):
                yield reply | {"text": other, "stop": stop, "meant": None}


@pytest.fixture(scope="module")
def on_vllm(tmp_path_factory):
    root, cases = tmp_path_factory.mktemp("parsers"), {}
    for name, switch in MODES:
        folder = make_family(root / f"{name}-{switch}", name)
        replies = list(replies_of(folder, KNOWN[name], switch))
        cases[folder.name] = parsing_of(folder) | {"folder": str(folder), "replies": replies}
    script = Path(__file__).parents[2] / "support" / "vllm_parsers.py"
    command = [os.environ["MASSLOOP_TEST_VLLM"], "-P", script, PLUGIN_FOLDER / "massloop_parser.py"]
    subprocess.run([*command, root / "read"], input=json.dumps(cases), text=True, check=True)
    return cases, json.loads((root / "read").read_text())


@pytest.mark.server
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("name", "switch"), MODES)
def test_vllm_allows_what_the_template_writes_and_reads_it_back(on_vllm, name, switch):
    case, results = (each[f"{name}-{switch}"] for each in on_vllm)
    assert isinstance(results, list), results
    for reply, read in zip(case["replies"], results, strict=True):
        allowed, meant = read.pop("allowed"), reply["meant"]
        if meant:
            assert read == meant, reply["text"]
        if case["forms"] and (not meant or meant["calls"] or meant["reasoning"]):
            assert allowed == bool(meant), reply["text"]
