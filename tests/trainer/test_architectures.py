"""Training on tiny random models of real families, and on quantised weights."""

import json
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

from massloop.adapters.models.template import load_tokenizer
from massloop_trainer import adapters, fitting, losses
from massloop_trainer.base import Hardware, load_base
from massloop_trainer.entry import run
from massloop_trainer.retention import probe
from massloop_trainer.retention.replies import reply_to
from massloop_trainer.sampling import index_windows, read_window
from massloop_trainer.spec import Spec
from tests.support.tiny_model import ARCHITECTURES, make_architecture
from tests.support.training import write_windows

CPU = Hardware(gpu=False, bf16=False)
SETTINGS = {"rank": 2, "learning_rate": 0.01, "warmup_steps": 1, "steps": 2, "device": "cpu"}
SETTINGS |= {"objective": "dpo", "rehearsal": 1}


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(probe, "QUESTIONS", {"One?": "never", "And two?": "never"})
    monkeypatch.setattr(probe, "MIN_SHARE", 0)
    dataset = write_windows(tmp_path / "dataset")

    def train(model, spec=None, **training):
        lines, output = [], Path(tempfile.mkdtemp(dir=tmp_path))
        fields = {"base": str(model), "seed": 1, "dataset": dataset, "output": output}
        run(Spec(training=SETTINGS | training, **fields | (spec or {})), lines.append)
        return lines[-1]

    train.windows = dataset / "windows.jsonl"
    return train


@torch.no_grad()
def validation_loss(model, adapter, file):
    """As anyone who loads the adapter with PEFT would find it."""
    model, found = PeftModel.from_pretrained(model, adapter), []
    for place in index_windows(file):
        if place.split == "validation":
            tokens = torch.tensor([read_window(file, place.offset).token_ids])
            logits = model(input_ids=tokens, use_cache=False).logits[0, -6:-1]
            found.append(torch.nn.functional.cross_entropy(logits, tokens[0, -5:]))
    return pytest.approx(float(sum(found) / len(found)), abs=1e-3)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_family_trains_an_adapter_that_peft_loads(train, base, tmp_path, monkeypatch, kind):
    folder = make_architecture(kind, base, tmp_path / kind)
    first = train(folder, steps=1, rehearsal=0)
    monkeypatch.setattr(losses, "MAX_TARGETS", 0)  # As for a long reply.
    second = train(folder, {"parent": first.adapter}, steps=1)

    for trained in (first, second):
        expected = validation_loss(
            load_base(str(folder), None, CPU), trained.adapter, train.windows
        )
        assert trained.kept.validation_loss == expected
    lora = adapters.read_adapter(first.adapter)
    assert [name for name, (_, b) in lora.items() if not b.any() or "visual" in name] == []
    assert not any(name.endswith("mamba.out_proj") for name in lora)


@pytest.mark.parametrize("kind", ["qwen3_5", "falcon_h1", "lfm2"])
def test_padding_does_not_reach_a_recurrent_layers_state(base, tmp_path, kind):
    model = load_base(str(make_architecture(kind, base, tmp_path / kind)), None, CPU)
    tokenizer, prompts = load_tokenizer(str(base), None), [[5, 6, 7], [*range(10, 30)]]

    def stops_first(place, tokens):
        return place == 1 and len(tokens) == 2

    reply, _ = reply_to(model, tokenizer, prompts, 4, stops_first)
    logits = model(torch.tensor([reply.prompt + reply.tokens[:-1]]), use_cache=False).logits
    expected = logits[0, 2:].log_softmax(-1).max(-1).values
    noted = torch.stack([logprobs[0] for logprobs, _ in reply.likeliest])
    torch.testing.assert_close(noted, expected, atol=1e-3, rtol=0)


def test_qlora_goes_on_from_its_parent_and_merges_into_whole_weights(train, base, tmp_path):
    folder = make_architecture("qwen3_5", base, tmp_path / "model")
    first = train(folder, {"probe": True}, quantization="nf4")
    second = train(folder, {"parent": first.adapter}, quantization="nf4")
    merged = train(folder, {"parent": first.adapter, "merge": True}, quantization="nf4")

    assert first.retention.questions == 2
    for quantised in (True, False):
        model = load_base(str(folder), None, CPU, quantised=quantised)
        found = validation_loss(model, second.adapter, train.windows)
        assert (second.kept.validation_loss == found) == quantised
    tokens = torch.arange(3, 40)[None]
    stacked, on_merged = (
        PeftModel.from_pretrained(load_base(str(model), None, CPU), adapter)(tokens).logits
        for model, adapter in ((folder, second.adapter), (merged.merged, merged.adapter))
    )
    torch.testing.assert_close(on_merged, stacked, atol=1e-3, rtol=0)
    assert "quantization_config" not in json.loads((merged.merged / "config.json").read_text())


def test_qlora_resumes_to_the_same_bytes_and_learns_in_fp32(train, base, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "choose_hardware", lambda *_: Hardware(gpu=False, bf16=True))
    settings = {"quantization": "nf4", "save_every": 1, "rehearsal": 0}
    whole = train(base, **settings)
    checkpoint = whole.adapter.with_name("checkpoint-1")
    resumed = train(base, {"checkpoint": checkpoint}, **settings)
    before, after = (each.adapter / adapters.WEIGHTS_FILE for each in (whole, resumed))
    assert before.read_bytes() == after.read_bytes()
    saved = load_file(checkpoint / adapters.WEIGHTS_FILE)
    assert {tensor.dtype for tensor in saved.values()} == {torch.float32}


def test_a_hybrid_on_a_gpu_is_refused_without_its_kernels(base, tmp_path, monkeypatch):
    folder = make_architecture("qwen3_5", base, tmp_path / "hybrid")
    (folder / "model.safetensors").unlink()
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", None)
    with pytest.raises(Exception, match=r"kernels of flash-linear-attention.*`make gpu`"):
        load_base(str(folder), None, Hardware(gpu=True, bf16=True))


def test_qlora_names_what_it_lacks(train, base, monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    assert '".[gpu]"' in train(base, quantization="nf4").cause
