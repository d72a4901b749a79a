import hashlib
import json
import math
import shutil
import sys
import tempfile
from pathlib import Path
from string import ascii_uppercase

import pytest
import torch
import transformers
from peft import PeftModel
from safetensors.torch import load_file, save_file

from massloop_trainer import fitting, passes
from massloop_trainer import losses as losses_module
from massloop_trainer.base import Hardware
from massloop_trainer.entry import run
from massloop_trainer.retention import probe
from massloop_trainer.sampling import draw, index_windows, read_window
from massloop_trainer.spec import Failed, Spec, Trained
from tests.support.trajectories import Built, exchange

WEIGHTS = "adapter_model.safetensors"
SETTINGS = {"rank": 2, "alpha": 6, "learning_rate": 0.02, "warmup_steps": 1, "device": "cpu"}
# The validation answers share no letter with the training answers, so the last step is not best.
OVERFITS = {"steps": 12, "validate_every": 2, "save_every": 5, "learning_rate": 0.1, "dropout": 0.1}
TOKENS = torch.arange(3, 40)[None]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    """The tolerances here are those of fp32, whatever the CPU has."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory, base):
    folder = tmp_path_factory.mktemp("datasets")
    train = [exchange("One?", "aaaa"), exchange("Two?", "b" * 30, delegated_by="call")]
    return {
        "plain": Built(folder, base, train).folder,
        "validated": Built(
            folder, base, train, [exchange("?", "xyz" * 9), exchange("?", ascii_uppercase)]
        ).folder,
    }


@pytest.fixture
def train(tmp_path, base, datasets):
    def train(dataset="plain", spec=None, **training):
        fields = {
            "base": str(base),
            "training": {**SETTINGS, "steps": 2, "windows_per_step": 2, **training},
            "seed": 5,
            "dataset": datasets[dataset],
            "output": Path(tempfile.mkdtemp(dir=tmp_path)),
        }
        lines = []
        assert run(Spec(**fields | (spec or {})), lines.append) == isinstance(lines[-1], Trained)
        return lines[:-1], lines[-1]

    return train


def load(base, adapter=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    return PeftModel.from_pretrained(model, adapter) if adapter else model


@torch.no_grad()
def mean_per_window(model, dataset, places):
    losses = []
    for place in places:
        window = read_window(dataset / "windows.jsonl", place.offset)
        ((begin, end),) = window.supervised
        labels = [-100] * begin + list(window.token_ids[begin:end])
        losses.append(model(torch.tensor([window.token_ids]), labels=torch.tensor([labels])).loss)
    return float(sum(losses) / len(losses))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_stacked_adapter_equals_merging_in_turn(train, base, datasets):
    first_steps, first = train()
    second_steps, second = train(spec={"parent": first.adapter}, rank=3, alpha=4)

    # The checkpoints hold each cycle's own LoRA, which PEFT merges here.
    merged, outputs = load(base), [load(base)(TOKENS).logits]
    for steps, rank, alpha in ((first_steps, 2, 6), (second_steps, 3, 4)):
        config = {"peft_type": "LORA", "r": rank, "lora_alpha": alpha}
        config["target_modules"] = "all-linear"
        (steps[-1].checkpoint / "adapter_config.json").write_text(json.dumps(config))
        merged = PeftModel.from_pretrained(merged, steps[-1].checkpoint).merge_and_unload()
        outputs.append(merged(TOKENS).logits)
        assert (outputs[-1] - outputs[-2]).abs().max() > 0.1

    assert (first.rank, second.rank) == (2, 5)
    for trained, expected in zip((first, second), outputs[1:], strict=True):
        actual = load(base, trained.adapter)(TOKENS).logits
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    # The second cycle began from the first one's weights.
    drawn = draw(index_windows(datasets["plain"] / "windows.jsonl"), 2, 1 / 3, seed=5)
    expected = mean_per_window(load(base, first.adapter), datasets["plain"], drawn)
    assert second_steps[0].at.loss == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("logit_rows", [512, 0], ids=["short turns", "long turns"])
def test_the_loss_is_a_mean_per_window(train, base, datasets, monkeypatch, logit_rows):
    for module in (passes, losses_module):
        monkeypatch.setattr(module, "MAX_TARGETS", logit_rows)
    drawn = draw(index_windows(datasets["plain"] / "windows.jsonl"), 5, 0.7, seed=5)
    assert len(set(drawn)) == 2
    steps, _ = train(steps=1, windows_per_step=5, orchestrator_share=0.7)
    expected = mean_per_window(load(base), datasets["plain"], drawn)
    assert steps[0].at.loss == pytest.approx(expected, abs=1e-4)


def test_the_rate_warms_up_and_falls_to_its_final_share(train, monkeypatch):
    groups = []
    step = torch.optim.AdamW.step

    def recorded(optimizer, closure):
        groups.append(dict(optimizer.param_groups[0]))
        return step(optimizer, closure)

    monkeypatch.setattr(torch.optim.AdamW, "step", recorded)
    train(steps=4, warmup_steps=2, final_rate=0.2, learning_rate=0.01, betas=(0.8, 0.9))
    assert [group["lr"] for group in groups] == pytest.approx([0.005, 0.01, 0.006, 0.002])
    assert groups[0]["betas"] == (0.8, 0.9)


def test_the_step_with_the_lowest_validation_loss_is_kept(train, base, datasets):
    steps, trained = train("validated", **OVERFITS | {"steps": 11})

    losses = {s.at.step: s.at.validation_loss for s in steps if s.at.validation_loss is not None}
    assert list(losses) == [2, 4, 6, 8, 10, 11]
    assert trained.kept.step == min(losses, key=losses.get) < 10
    places = index_windows(datasets["validated"] / "windows.jsonl")
    held_out = [place for place in places if place.split == "validation"]
    measured = mean_per_window(load(base, trained.adapter), datasets["validated"], held_out)
    assert trained.kept.validation_loss == pytest.approx(measured, abs=1e-4)


def test_the_weights_that_are_kept_are_those_that_are_probed(train, base, monkeypatch):
    seen = []
    monkeypatch.setattr(probe, "retained", lambda _, model, __: seen.append(model(TOKENS).logits))
    _, trained = train("validated", **OVERFITS)
    assert trained.kept.step < OVERFITS["steps"]
    expected = load(base, trained.adapter)(TOKENS).logits
    torch.testing.assert_close(seen[0], expected, atol=1e-3, rtol=0)


def test_without_validation_the_last_step_is_kept_and_reports_are_few(train):
    steps, trained = train(steps=53, windows_per_step=1, save_every=20)
    assert trained.kept == steps[-1].at
    assert (trained.kept.step, trained.kept.validation_loss) == (53, None)
    assert trained.kept.loss < steps[0].at.loss
    assert len(steps) <= 25
    assert [step.at.step for step in steps if step.checkpoint] == [20, 40, 53]


@pytest.mark.parametrize("dataset", ["plain", "validated"])
def test_resuming_from_any_checkpoint_gives_the_same_adapter(train, dataset):
    steps, whole = train(dataset, **OVERFITS)
    saved = [step for step in steps if step.checkpoint]
    assert [step.at.step for step in saved] == [5, 10, 12]
    assert (whole.kept.step < 10) == (dataset == "validated")

    for stop in saved:
        later, resumed = train(dataset, spec={"checkpoint": stop.checkpoint}, **OVERFITS)
        assert [step.at for step in later] == [s.at for s in steps if s.at.step > stop.at.step]
        assert resumed.kept == whole.kept
        assert files(resumed.adapter) == files(whole.adapter)


def test_the_adapter_names_its_base_and_every_linear_layer(train, base):
    _, trained = train()
    config = json.loads((trained.adapter / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(base)
    layers = [k for k in load_file(base / "model.safetensors") if k.endswith("_proj.weight")]
    assert set(load_file(trained.adapter / WEIGHTS)) == {
        f"base_model.model.{key.removesuffix('weight')}lora_{part}.weight"
        for key in layers
        for part in "AB"
    }
    content = hashlib.sha256((base / "model.safetensors").read_bytes()).hexdigest()
    listing = f"{content}  model.safetensors\n".encode()
    assert trained.base == f"sha256:{hashlib.sha256(listing).hexdigest()}"


def test_a_model_that_sees_images_keeps_its_own_layer_names(train, base, tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "QUESTIONS", {"One?": "never", "And two?": "never"})
    monkeypatch.setattr(probe, "MIN_SHARE", 0)
    sizes = {"hidden_size": 32, "intermediate_size": 32}
    text = {"vocab_size": 320, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 16}
    text |= {"num_key_value_heads": 1, "layer_types": ["linear_attention", "full_attention"]}
    text |= {"linear_num_key_heads": 1, "linear_num_value_heads": 1}
    vision = {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 4}
    config = transformers.Qwen3_5Config(text_config=text | sizes, vision_config=vision | sizes)
    folder = shutil.copytree(base, tmp_path / "sees", ignore=shutil.ignore_patterns("model.*"))
    transformers.Qwen3_5ForConditionalGeneration(config).save_pretrained(
        folder, max_shard_size="99KB"
    )

    _, trained = train(spec={"base": str(folder), "probe": True}, steps=1, rehearsal=3)
    assert trained.retention.questions == 2

    stored = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]
    keys = [key for key in load_file(trained.adapter / WEIGHTS) if "lora_A" in key]
    layers = {key.removeprefix("base_model.model.").replace("lora_A.", "") for key in keys}
    assert layers == {key for key in stored if "language_model" in key and "proj" in key}


def test_the_settings_for_a_gpu_train_on_a_cpu_too(train, monkeypatch):
    exact, _ = train(steps=3, rehearsal=2)
    arguments = fitting.trainer_arguments

    def as_for_a_gpu(*given, **named):
        config = arguments(*given, **named)
        config.activation_checkpointing = True
        return config

    monkeypatch.setattr(fitting, "choose_hardware", lambda *_: Hardware(gpu=False, bf16=True))
    monkeypatch.setattr(fitting, "trainer_arguments", as_for_a_gpu)
    rounded, _ = train(steps=3, rehearsal=2)
    losses = [step.at.loss for step in exact]
    assert losses != [step.at.loss for step in rounded] == pytest.approx(losses, rel=0.05)


def test_a_parent_from_another_base_is_refused(train):
    _, first = train()
    tensors = load_file(first.adapter / WEIGHTS)
    renamed = {key.replace("layers", "blocks"): value for key, value in tensors.items()}
    save_file(renamed, first.adapter / WEIGHTS)
    assert "does not fit the base" in train(spec={"parent": first.adapter})[1].cause


def test_a_loss_that_is_not_finite_ends_training(train, base, tmp_path):
    broken = shutil.copytree(base, tmp_path / "broken")
    tensors = load_file(base / "model.safetensors")
    tensors["model.norm.weight"] = tensors["model.norm.weight"] * math.nan
    save_file(tensors, broken / "model.safetensors")
    assert "the loss is nan" in train(spec={"base": str(broken)})[1].cause


def test_running_out_of_memory_is_named(train, monkeypatch):
    monkeypatch.setattr(fitting, "collate", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "ran out of memory" in train()[1].cause


@pytest.mark.parametrize("file", ["optimizer.pt", "trainer_state.json"])
def test_a_full_disk_is_named(train, tmp_path, file):
    checkpoint = tmp_path / "output" / "checkpoint-2"
    checkpoint.mkdir(parents=True)
    (checkpoint / file).symlink_to("/dev/full")
    assert "is full" in train(spec={"output": checkpoint.parent})[1].cause


def test_a_missing_extra_is_named(train, monkeypatch):
    monkeypatch.delitem(sys.modules, "massloop_trainer.fitting", raising=False)
    monkeypatch.setitem(sys.modules, "trl", None)
    assert 'pip install ".[train]"' in train()[1].cause


def test_missing_weights_and_a_missing_gpu_are_named(train, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "this build is for CPUs only" in train(device="cuda")[1].cause
    _, failed = train(spec={"base": str(tmp_path)})
    assert isinstance(failed, Failed)
    assert f"cannot load the model {tmp_path}" in failed.cause
