import asyncio
import subprocess
import sys

import pytest

from massloop.adapters.models import files
from massloop.adapters.models.probe import probe
from massloop.domain.settings import ModelSettings
from massloop.errors import InputError, OutageError
from tests.support.openai_server import OpenAIServer, logprobs


def look(server=None, training=False, deep=False, **fields):
    settings = ModelSettings(**{"name": "scripted", "url": server and server.url, **fields})
    return asyncio.run(probe(settings, training=training, deep=deep))


def capable(request):
    return {"content": '{"colour": "teal"}', "logprobs": logprobs("a"), "token_ids": [1]}


def test_an_embedded_model_is_checked_without_pytorch(plain_folder):
    code = f"""
import asyncio, sys
from massloop.adapters.models import pool, probe
settings = probe.ModelSettings(name={str(plain_folder)!r})
findings = asyncio.run(probe.probe(settings, training=True, deep=True))
print(findings.context_tokens, [m for m in ("torch", "transformers", "openai") if m in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "4096 []\n"


def test_what_is_no_model_is_bad_input(tmp_path):
    with pytest.raises(InputError, match=r"config\.json"):
        look(name=str(tmp_path))
    with pytest.raises(InputError, match="neither a folder nor"):
        look(name=str(tmp_path / "missing"))


def test_a_missing_extra_is_named(plain_folder, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: name != "torch")
    with pytest.raises(InputError, match=r'needs torch\. Run pip install "\.\[local\]"'):
        look(name=str(plain_folder))


def test_an_unknown_name_gets_the_served_ones():
    with OpenAIServer(capable) as server, pytest.raises(InputError, match="one of: scripted"):
        look(server, name="other")


def test_a_server_without_a_list_is_asked_instead():
    with OpenAIServer(capable, lists=False) as server:
        assert look(server).context_tokens == 32_768
        with pytest.raises(InputError, match="does not serve other"):
            look(server, name="other")


def test_an_unreachable_server_is_an_outage():
    with OpenAIServer(capable) as server:
        pass
    with pytest.raises(OutageError, match=server.url):
        look(server)


def test_training_needs_adapters_and_the_base_files(tmp_path):
    with OpenAIServer(capable, lora=False) as server:
        assert look(server).warnings == ()
        with pytest.raises(InputError, match=r"cannot load adapters.*training\.enabled: false"):
            look(server, training=True)
    with OpenAIServer(capable) as server, pytest.raises(InputError, match=r"model\.base"):
        look(server, training=True, base=str(tmp_path))


def test_a_deep_probe_says_what_each_missing_feature_costs(plain_folder):
    with OpenAIServer(capable) as server:
        assert look(server, training=True, deep=True, base=str(plain_folder)).warnings == ()
        server.script = lambda _: "Blue."
        warnings = look(server, training=True, deep=True, base=str(plain_folder)).warnings
    topics = ("JSON Schema", "log-probabilities", "token ids")
    assert all(topic in warning for topic, warning in zip(topics, warnings, strict=True))
