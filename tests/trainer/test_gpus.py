"""What is found out about GPUs, and what is refused, on a machine that only claims to have some."""

import asyncio
import copy
import os
from pathlib import Path

import pytest
import torch
import transformers
import yaml

from massloop.adapters.gpus import allocation, kernels
from massloop.adapters.gpus import readiness as gpu_readiness
from massloop.adapters.gpus.allocation import GIB, Allocation, allocation_here
from massloop.adapters.gpus.layout import Layout, choose_layout
from massloop.adapters.gpus.memory import Load
from massloop.adapters.gpus.readiness import check_training, serving_problem
from massloop.adapters.gpus.shape import FAMILIES, shape_of
from massloop.adapters.gpus.usable import require_gpus
from massloop.adapters.rpc.readiness import readiness
from massloop.domain.settings import Settings, TrainingSettings
from massloop.errors import FatalError, InputError
from massloop.v1.readiness_pb2 import Needs
from massloop_trainer import local
from massloop_trainer.base import linear_layers
from massloop_trainer.entry import run
from massloop_trainer.request import TrainingRequest
from tests.support.gpus import LLAMA_70B, QWEN3_8B, install_gpus, sized_as
from tests.support.jobs import store_in
from tests.support.trajectories import Built, exchange

CARD_24, CARD_80 = 23_028, 81_559
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU here works")


def settings_for(model, url=None, context=None, **training):
    model = {"name": str(model), "url": url, "context_tokens": context}
    return Settings(model=model, training=training)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_sizes_counted_from_a_config_are_those_of_the_model(family):
    options = {"num_hidden_layers": 4, "pad_token_id": 0, "head_dim": 64}
    config = transformers.AutoConfig.for_model(family, **options)
    shape = shape_of(copy.deepcopy(config.to_diff_dict()))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    layers = linear_layers(model).values()
    assert shape.parameters == pytest.approx(model.num_parameters(), rel=0.002)
    assert shape.linear == pytest.approx(sum(each.weight.numel() for each in layers), rel=0.002)
    # Some families join the projections that share an input.
    assert 0.95 < shape.lora / sum(sum(each.weight.shape) for each in layers) < 1.3


@pytest.mark.parametrize(
    "change",
    [{"model_type": "nemotron_h"}, {"hidden_size": None}, {"quantization_config": {"bits": 4}}],
)
def test_a_model_that_cannot_be_counted_is_not_guessed_at(change):
    assert shape_of(QWEN3_8B | change) is None


def layout_of(config, gpus, gib, tokens=8_192, processes=None, nodes=1, **training):
    training = TrainingSettings(**training)
    given = Allocation(gpus, (gib * GIB,) * gpus, processes=processes, nodes=nodes)
    return choose_layout(training, given, config and Load(shape_of(config), training, tokens))


def test_the_fastest_layout_that_fits_is_chosen():
    assert layout_of(QWEN3_8B, 1, 80) == Layout()
    assert layout_of(QWEN3_8B, 4, 80) == Layout(3)
    assert layout_of(QWEN3_8B, 4, 80, sharding="fsdp") == Layout(4, sharded=True)
    assert layout_of(QWEN3_8B, 1, 80, nodes=2) == Layout(1, sharded=True)
    assert layout_of(LLAMA_70B, 4, 80) == Layout(4, sharded=True)
    assert layout_of(LLAMA_70B, 4, 80, sharding="none") == Layout()
    assert layout_of(LLAMA_70B, 4, 24, quantization="nf4") == Layout()
    assert layout_of(None, 4, 80) == Layout()
    assert layout_of(None, 4, 80, processes=4) == Layout(3)


def test_a_refusal_lists_only_what_would_fit():
    with pytest.raises(FatalError) as refusal:
        layout_of(QWEN3_8B, 1, 24, tokens=32_768)
    assert str(refusal.value).splitlines()[1:-1] == [
        "- training.quantization: nf4 (QLoRA), and training.window_tokens: 16384",
        "- training.window_tokens: 8192",
    ]
    assert layout_of(QWEN3_8B, 1, 24, tokens=16_384, quantization="nf4") == Layout()
    with pytest.raises(FatalError, match="- 4 such GPUs, sharded by FSDP"):
        layout_of(LLAMA_70B, 1, 80)
    with pytest.raises(FatalError, match="Use a smaller model"):
        layout_of(LLAMA_70B, 1, 4)


def test_an_8b_on_one_24_gb_card_takes_one_setting(base, tmp_path, monkeypatch):
    model = sized_as(QWEN3_8B, base, tmp_path / "8b")
    install_gpus(tmp_path, monkeypatch, CARD_24, total_mib=CARD_24)
    monkeypatch.setattr(gpu_readiness, "problem_with_gpus", lambda *_: "")
    needs = Needs(settings_json=settings_for(model).to_json(), looping=True)
    with pytest.raises(FatalError, match=r"(?s)8\.2B.*has 22\.5 GiB.*nf4 \(QLoRA\)\n"):
        asyncio.run(readiness(needs, ["trainer"], None))
    for objective in ("sft", "dpo"):
        settings = settings_for(model, quantization="nf4", objective=objective)
        assert "of 22.5" in check_training(settings, None)
    assert serving_problem(settings) == ""
    assert "context_tokens to 23552 or" in serving_problem(settings_for(model, context=40_960))

    monkeypatch.setenv(allocation.GPU_MEMORY, "40Gi")
    assert "of 40.0" in check_training(settings_for(model), None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "not known" in check_training(settings_for(model, device="cuda"), None)


def test_a_job_is_checked_against_its_templates_cards(base, tmp_path):
    settings = settings_for(sized_as(LLAMA_70B, base, tmp_path / "70b"))

    def check(nodes, **variables):
        container = {"name": "trainer", "resources": {"limits": {"nvidia.com/gpu": "2"}}}
        container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
        job = {"spec": {"completions": nodes, "template": {"spec": {"containers": [container]}}}}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
        return check_training(settings, str(tmp_path / "job.yaml"))

    assert "size is not known" in check(1)
    assert "of 80.0, sharded by FSDP" in check(2, MASSLOOP_TRAINING_GPU_MEMORY="80Gi")
    with pytest.raises(FatalError, match="the smallest of the 2 has 80"):
        check(1, MASSLOOP_TRAINING_GPU_MEMORY="80Gi")
    with pytest.raises(InputError, match="as in 80Gi"):
        check(1, MASSLOOP_TRAINING_GPU_MEMORY="81920Mi")


def test_the_machines_cards_are_those_that_are_visible(tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, 0, 0, total_mib=CARD_24, generation="7.5")
    assert allocation_here() == Allocation(2, (CARD_24 << 20,) * 2, bf16=False)
    assert allocation_here("cpu") == Allocation()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert allocation_here() == Allocation()

    install_gpus(tmp_path, monkeypatch)  # As when the driver is broken.
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(allocation, "_DEVICES", tmp_path)
    assert allocation_here() == Allocation(1)


@pytest.fixture
def carry_out(base, tmp_path, monkeypatch):
    async def failing(spec, *_):
        lines = []
        assert not run(spec, lines.append)
        raise FatalError(lines[-1].cause)

    monkeypatch.setattr(local, "run_child", failing)
    dataset = Built(tmp_path, base, [exchange("A?", "aa")]).event.dataset
    fields = {"revision": None, "seed": 1, "parent": "", "merge": False, "dataset": dataset}

    def carry_out(model):
        request = TrainingRequest(base=str(model), training={}, **fields)
        (tmp_path / "scratch").mkdir()
        asyncio.run(local.carry_out(request, store_in(tmp_path), tmp_path / "scratch", None))

    return carry_out


def test_the_trainer_refuses_before_it_loads_weights(carry_out, base, tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, CARD_80, total_mib=CARD_80)
    with pytest.raises(FatalError, match=r"70\.6B parameters and windows of \d\d tokens"):
        carry_out(sized_as(LLAMA_70B, base, tmp_path / "70b"))


@no_gpu
@pytest.mark.parametrize("in_a_job", [False, True])
def test_gpus_that_cannot_be_used_stop_training(carry_out, base, tmp_path, monkeypatch, in_a_job):
    install_gpus(tmp_path, monkeypatch, *[] if in_a_job else [CARD_24])
    if in_a_job:
        monkeypatch.setenv(allocation.GPUS, "1")
    with pytest.raises(
        FatalError, match=r"cannot use the GPU.*driver is 470\.82\.01.*device to cpu"
    ):
        carry_out(base)


@no_gpu
def test_check_says_so_too_for_training_and_for_serving(base, tmp_path, monkeypatch):
    install_gpus(tmp_path, monkeypatch, CARD_24, total_mib=CARD_24)
    with pytest.raises(FatalError, match=r"driver is 470\.82\.01") as refusal:
        check_training(settings_for(base), None)
    monkeypatch.setattr(gpu_readiness, "problem_with_gpus", lambda *_: str(refusal.value))
    needs = Needs(settings_json=settings_for(base, device="cpu").to_json(), looping=True)
    found = asyncio.run(readiness(needs, ["trainer"], None))
    assert "runs on the CPU. PyTorch" in found.warnings[0]


@pytest.mark.parametrize(
    ("seen", "words"),
    [(0, "too old.*driver is 470.82.01.*CUDA 13.0 needs 580"), (2, "sees only 2 of 4")],
)
def test_an_old_driver_and_missing_cards_are_named(tmp_path, monkeypatch, seen, words):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    install_gpus(tmp_path, monkeypatch, CARD_24, total_mib=CARD_24)
    monkeypatch.setattr(allocation, "_DRIVER", Path(os.devnull))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: seen)
    monkeypatch.setattr(torch, "ones", too_old)
    with pytest.raises(FatalError, match=words):
        require_gpus(4)


@pytest.mark.parametrize(
    ("config", "packages"),
    [
        ({"model_type": "qwen3_5", "text_config": {"layer_types": ["linear_attention"]}}, ["fla"]),
        ({"model_type": "qwen3_5_moe_text"}, ["fla"]),
        ({"model_type": "qwen3_next"}, ["fla"]),
        ({"model_type": "kimi_linear"}, ["fla"]),
        ({"model_type": "nemotron_h"}, ["mamba_ssm"]),
        ({"model_type": "granitemoehybrid", "layer_types": ["attention"]}, []),
        ({"model_type": "qwen3"}, []),
        ({}, []),
    ],
)
def test_a_models_kernels_are_those_that_transformers_looks_for(config, packages):
    assert kernels.kernels_for(config) == packages


def test_every_package_of_kernels_that_transformers_looks_for_is_known():
    files = Path(transformers.__file__).with_name("models").glob("*/modeling_*.py")
    named = {name for file in files for name in kernels.FALLBACK.findall(file.read_text())}
    assert named == {*kernels.PACKAGES, "causal_conv1d"}
