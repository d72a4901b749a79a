import random

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from massloop.domain.dataset import Window
from massloop.domain.settings import TrainingSettings
from massloop_trainer import passes
from massloop_trainer.losses import loss_of, margin_of, preference_loss
from massloop_trainer.matmul import use_openblas
from massloop_trainer.passes import allow_sharing, lay_out
from tests.support.tiny_model import make_tiny_model

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}


def window(tokens, *supervised):
    return Window(
        task_id="t", split="train", orchestrator=True, token_ids=tokens, supervised=supervised
    )


def family():
    """They part before and inside a turn. One is there twice, one starts another, one is alone."""
    chance = random.Random(0)
    trunk, other = (chance.choices(range(50), k=30) for _ in range(2))
    whole = window(trunk, (10, 16), (22, 30))
    return [
        whole,
        window(other, (20, 25)),
        window(trunk[:13] + other[:9], (10, 22)),
        window(trunk[:9] + other[:12], (15, 21)),
        window(trunk[:16], (10, 16)),
        whole,
    ]


def model_of(kind, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.3, **SIZES | options)
    return transformers.AutoModelForCausalLM.from_config(config)


def plain_loss(model, window):
    tokens = torch.tensor([window.token_ids])
    labels = torch.full_like(tokens, -100)
    for begin, end in window.supervised:
        labels[0, begin:end] = tokens[0, begin:end]
    return model(tokens, labels=labels).loss


@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("kind", passes.SHARING_MODELS)
def test_sharing_gives_the_loss_and_gradients_of_separate_windows(kind, recomputed):
    base, windows = model_of(kind), family()
    lora = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    model = get_peft_model(base, lora).train()
    learnt = [weight for weight in model.parameters() if weight.requires_grad]
    expected = sum(plain_loss(model, each) for each in windows) / len(windows)

    room = allow_sharing(base, TrainingSettings())
    if recomputed:
        base.activation_checkpointing_enable()
    laid = list(lay_out(windows, 1 / len(windows), room))
    actual = sum(loss_of(model, one, torch.device("cpu")) for one in laid)

    assert sorted(len(one.tokens) for one in laid) == [24, 29 + 8 + 11]
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(loss, learnt) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_openblas_gives_the_loss_and_gradients_of_pytorch():
    results = []
    for change in (lambda _: None, use_openblas):
        base = model_of("qwen2")
        torch.nn.init.normal_(base.model.layers[0].self_attn.v_proj.bias)
        change(base)
        lora = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
        model = get_peft_model(base, lora)
        loss = plain_loss(model, family()[0])
        loss.backward()
        results.append([loss, *(w.grad for w in model.parameters() if w.requires_grad)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_a_pass_holds_no_more_tokens_than_a_window_may():
    room = allow_sharing(model_of("llama"), TrainingSettings(window_tokens=64, overlap_tokens=0))
    windows = [window([1] * 30 + [end] * 16, (40, 46)) for end in (2, 3, 4)]
    assert [len(one.tokens) for one in lay_out(windows, 1, room)] == [60, 45]


def test_windows_with_too_many_logits_between_them_go_alone(monkeypatch):
    monkeypatch.setattr(passes, "MAX_TARGETS", 10)
    assert [len(one.paths) for one in lay_out(family(), 1, 1_000)] == [1] * 6


def test_with_dropout_each_window_goes_alone():
    room = allow_sharing(model_of("llama"), TrainingSettings(dropout=0.1))
    assert [len(one.paths) for one in lay_out(family(), 1, room)] == [1] * 6


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"]}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}),
        ("llama", {"attention_dropout": 0.1}),
    ],
)
def test_a_model_whose_loss_would_change_does_not_share(kind, options):
    assert not allow_sharing(model_of(kind, **options), TrainingSettings())


@pytest.mark.parametrize("room", [0, 1_024])
def test_the_preference_loss_is_trls(tmp_path, room):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    folder = make_tiny_model(tmp_path / "tiny")
    base = transformers.AutoModelForCausalLM.from_pretrained(folder)
    theirs = DPOTrainer(
        base,
        args=DPOConfig(
            str(tmp_path),
            beta=0.5,
            loss_type=["sigmoid", "sft"],
            use_cpu=True,
            bf16=False,
            report_to="none",
        ),
        train_dataset=Dataset.from_list(
            [{"prompt": "the user", "chosen": " a", "rejected": " tool b"}]
        ),
        peft_config=LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False),
    )
    model, row, cpu = theirs.model, theirs.train_dataset[0], torch.device("cpu")
    expected = theirs.compute_loss(model, theirs.data_collator([row]))

    def reply(name):
        tokens = row["prompt_ids"] + row[name]
        return window(tokens, (len(row["prompt_ids"]), len(tokens)))

    allow_sharing(base, TrainingSettings())
    lost = reply("rejected_ids").model_copy(update={"split": "rejected"})
    pair = list(lay_out([reply("chosen_ids"), lost], 1, room))
    with model.disable_adapter():
        reference = margin_of(model, pair, cpu)
    assert len(pair) == 1 + (not room)
    torch.testing.assert_close(preference_loss(model, reference, pair, 0.5, cpu), expected)
