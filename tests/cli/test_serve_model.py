"""What `massloop serve model` hands to vLLM."""

import json
import os
import subprocess
import sys

import pytest

from massloop.adapters.artifacts.trees import put_tree
from massloop.adapters.home import Home
from massloop.domain.names import base_name
from massloop.errors import InputError
from massloop_cli.serve_model import serve_model
from tests.support.tiny_model import make_tiny_model


@pytest.fixture(scope="module")
def plain_folder(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("plain"), "no_tools")


@pytest.fixture
def serve(tmp_path, plain_folder, monkeypatch):
    started, home = [], Home(tmp_path / "home")
    monkeypatch.setattr(os, "execve", lambda _, *given: started.append(given))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    config = tmp_path / "model.yaml"
    config.write_text(json.dumps({"model": {"name": "served", "base": str(plain_folder)}}))

    def serve(listen=None, base=None):
        serve_model(home, config, [], listen, sys.executable, [], base)
        return started[-1]

    serve.store = home.artifacts()
    return serve


def test_a_merged_base_is_fetched_and_does_not_answer_to_the_originals_name(serve, plain_folder):
    digest = put_tree(serve.store, plain_folder)
    arguments, environment = serve(base=digest)
    folder, _, name, after = arguments[arguments.index("--model") + 1 :][:4]
    assert folder.endswith(digest[7:])
    assert (name, after) == (base_name(digest), "--host")
    command = json.loads(environment["MASSLOOP_FETCHER"])
    assert command[-1] == digest
    asked = subprocess.run(command, input=b"\n", env=environment, capture_output=True, check=True)
    assert json.loads(asked.stdout)["published"] == []


def test_a_base_that_is_no_model_is_refused(serve):
    for base in (
        "latest",
        serve.store.put(b"text"),
        serve.store.put(b"[]"),
        serve.store.put(b"{}"),
    ):
        with pytest.raises(InputError, match="--base"):
            serve(base=base)


def test_it_leaves_loopback_only_with_a_key(serve, monkeypatch):
    with pytest.raises(InputError, match="Set OPENAI_API_KEY"):
        serve("0.0.0.0:8000")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    assert serve("0.0.0.0:8000")[1]["VLLM_API_KEY"] == "made-up-key"
    assert "VLLM_API_KEY" not in serve("127.0.0.1:8000")[1], "a run of this config would send none"
