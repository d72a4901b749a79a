"""A QLoRA run that passes its rank limit, with the real trainer and scripted replicas."""

import json
import shutil

import pytest

from massloop.adapters.home import Home
from massloop.adapters.models.fetch_adapters import AdapterCache
from massloop.adapters.models.published import NAMESPACE, Published
from tests.support.openai_server import OpenAIServer
from tests.support.project import capable_model, write_project
from tests.support.tiny_model import make_tiny_model

pytestmark = [pytest.mark.model, pytest.mark.timeout(1_200)]


def test_a_run_waits_for_its_merged_base_which_is_then_exported_and_rebuilt(tmp_path, cli, client):
    home = Home(tmp_path / ".massloop")
    adapter_cache = AdapterCache(
        home.artifacts(), Published(home.key_values(NAMESPACE)), tmp_path / "replica", 2
    )
    with OpenAIServer(capable_model, adapter_cache=adapter_cache) as server:
        config = write_project(
            tmp_path,
            server.url,
            model={"base": str(make_tiny_model(tmp_path / "tiny"))},
            search={"iterations": 0},
            collection={"against_bare": "skip"},
            training={"enabled": True, "steps": 2, "rank": 2, "max_rank": 2, "quantization": "nf4"},
            limits={"outage_seconds": 1},
        )
        shutil.rmtree(tmp_path / "tasks" / "hold")  # Its episodes are judged on the old base.
        stopped = cli.json("run", config, status=1)
        adapter_cache.merged = stopped["detail"].split("massloop serve model --base ")[1][:71]
        server.adapters.clear()
        done = cli.json("resume", "last")

    assert (done["stop_reason"], done["served_as"]) == ("completed", *server.adapters)
    assert [each["merged_base"] for each in done["generations"][1:]] == [None, adapter_cache.merged]
    cli("export", "last", "--generation", 2, "--to", "out")
    adapter = json.loads((tmp_path / "out/adapter/adapter_config.json").read_text())
    assert (tmp_path / "out" / adapter["base_model_name_or_path"] / "model.safetensors").exists()
    assert "on `base/`" in (tmp_path / "out/README.md").read_text()

    home.artifacts().delete(adapter_cache.merged)
    assert client.rebuild("last", generation=2).matches
    assert home.artifacts().has(adapter_cache.merged)
