from itertools import pairwise

from massloop.adapters.models.template import TOOLS_TEMPLATE
from massloop.adapters.models.vllm import vllm_command
from massloop.domain.settings import Settings
from tests.support.gpus import install_gpus


def command(folder, model=None, extra=(), **settings):
    model = {"name": "served", "base": str(folder), **(model or {})}
    settings = Settings.model_validate({"model": model, **settings})
    argv, environment = vllm_command(settings, "127.0.0.1", 8000, folder, extra=extra)
    return dict(pairwise(argv)), environment


def test_a_model_without_tools_is_served_with_our_template(plain_folder):
    flags, _ = command(plain_folder, {"context_tokens": 512, "revision": "abc"})
    assert (flags["serve"], flags["--served-model-name"]) == (str(plain_folder), "served")
    assert (flags["--max-model-len"], flags["--revision"]) == ("512", "abc")
    assert flags["--chat-template"] == str(TOOLS_TEMPLATE)
    assert "--reasoning-parser" not in flags


def test_a_model_that_reasons_keeps_its_template(thinking_folder):
    flags, _ = command(thinking_folder)
    assert (flags["--reasoning-parser"], flags["--tool-call-parser"]) == ("qwen3", "massloop")
    assert "--chat-template" not in flags


def test_the_rank_covers_the_last_generation(plain_folder):
    flags, environment = command(plain_folder, generations=3, training={"rank": 16})
    assert flags["--max-lora-rank"] == "64"
    assert environment["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] == "True"
    assert command(plain_folder, generations=33)[0]["--max-lora-rank"] == "512"
    assert command(plain_folder, training={"max_rank": 100})[0]["--max-lora-rank"] == "128"


def test_a_search_only_server_loads_no_adapters(plain_folder):
    flags, environment = command(plain_folder, training={"enabled": False})
    assert "--enable-lora" not in flags
    assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING" not in environment


def test_the_key_stays_out_of_the_arguments(plain_folder, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "made-up-key")
    flags, environment = command(plain_folder, {"api_key_env": "TEST_KEY"})
    assert environment["VLLM_API_KEY"] == "made-up-key"
    assert "made-up-key" not in str(flags)


def test_on_a_gpu_it_takes_turns_with_training(plain_folder, tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, 24_000)
    flags, environment = command(plain_folder)
    assert "--enable-sleep-mode" in flags.values()
    assert environment["MASSLOOP_GPUS"] == "GPU-0"
    assert "VLLM_SERVER_DEV_MODE" not in environment
    for apart in ({"training": {"device": "cpu"}}, {"extra": ["--no-enable-sleep-mode"]}):
        flags, environment = command(plain_folder, **apart)
        assert "--enable-sleep-mode" not in flags.values()
        assert "MASSLOOP_GPUS" not in environment


def test_a_small_card_is_asked_for_no_more_than_it_has(plain_folder, tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, 24_000)
    flags, _ = command(plain_folder)
    assert (flags["--max-model-len"], flags["--max-loras"]) == ("auto", "2")
    assert "--gpu-memory-utilization" not in flags
    assert command(plain_folder, training={"max_rank": 512})[0]["--max-loras"] == "1"
    install_gpus(tmp_path, monkeypatch, 22_000)
    assert command(plain_folder)[0]["--gpu-memory-utilization"] == "0.85"
