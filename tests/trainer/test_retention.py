"""On a tiny model that has learnt to answer a few questions, as a real base has."""

import shutil
import tempfile
from pathlib import Path

import pytest
import torch
import transformers
from peft import PeftModel

from massloop.adapters.models.template import load_tokenizer
from massloop_trainer.entry import run
from massloop_trainer.retention import probe, rehearsal
from massloop_trainer.retention.prompts import prompts
from massloop_trainer.retention.questions import is_right
from massloop_trainer.retention.rehearsal import Rehearsal, divergences
from massloop_trainer.retention.replies import encode_prompt, reply_to
from massloop_trainer.spec import Retained, Spec
from tests.support.tiny_model import make_adapter
from tests.support.trajectories import Built, exchange

CPU = torch.device("cpu")
SETTINGS = {"rank": 8, "learning_rate": 0.01, "warmup_steps": 1, "device": "cpu", "steps": 20}
ASKED = {f"Is {number} {word}?": "yes" for number in range(5) for word in ("big", "odd")}
REHEARSED = [f"Is {number} {word}?" for number in range(5, 10) for word in ("big", "odd", "low")]


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)


def load(folder, adapter=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return PeftModel.from_pretrained(model, adapter) if adapter else model


@pytest.fixture(scope="module")
def agreeable(base, tmp_path_factory):
    """It says yes to everything."""
    folder = shutil.copytree(base, tmp_path_factory.mktemp("agreeable") / "model")
    model, tokenizer = load(base), load_tokenizer(str(base))
    reply = tokenizer("yes<|im_end|>")["input_ids"]
    rows = [encode_prompt(tokenizer, text, thinking=False) + reply for text in [*ASKED, *REHEARSED]]
    tokens = torch.tensor([row for row in rows if len(row) == len(rows[0])])
    labels = tokens.clone()
    labels[:, : -len(reply)] = -100
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        model(tokens, labels=labels).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def train(agreeable, tmp_path, monkeypatch):
    """On a task whose every reply is the name of one class."""
    monkeypatch.setattr(probe, "QUESTIONS", ASKED)
    monkeypatch.setattr(rehearsal, "prompts", lambda count, _: REHEARSED[:count])
    tasks = [exchange(f"Sort {word}.", "spam") for word in ("this", "mail", "that")]
    dataset = Built(tmp_path, agreeable, tasks).folder

    def train(spec=None, **training):
        fields = {
            "base": str(agreeable),
            "training": SETTINGS | training,
            "seed": 5,
            "dataset": dataset,
            "output": Path(tempfile.mkdtemp(dir=tmp_path)),
            "probe": True,
        }
        lines = []
        assert run(Spec(**fields | (spec or {})), lines.append)
        return lines[:-1], lines[-1]

    return train


def weights(trained):
    return (trained.adapter / "adapter_model.safetensors").read_bytes()


def test_rehearsal_keeps_the_answers_that_training_alone_loses(train, agreeable):
    _, forgot = train(rehearsal=0)
    _, kept = train(rehearsal=4)

    assert forgot.retention == Retained(questions=10, base=10, right=0, lost=10, gained=0)
    assert kept.retention == Retained(questions=10, base=10, right=10, lost=0, gained=0)
    tokenizer = load_tokenizer(str(agreeable))
    task = encode_prompt(tokenizer, "Sort mail.", thinking=False)
    (reply,) = reply_to(load(agreeable, kept.adapter), tokenizer, [task], 8)
    assert tokenizer.decode(reply.tokens) == "spam<|im_end|>"


@pytest.mark.parametrize("merges", [False, True], ids=["on a parent", "on a merged base"])
def test_a_later_generation_is_held_to_the_untouched_base(train, merges):
    _, parent = train(rehearsal=0)
    spec = {"parent": parent.adapter}
    if merges:
        _, second = train(spec | {"merge": True}, rehearsal=0, steps=1)
        spec = {"parent": second.adapter, "merged": second.merged}

    assert train(spec, rehearsal=0, steps=1)[1].retention.lost == 10
    assert train(spec, rehearsal=4)[1].retention.right == 10


def test_the_probe_and_an_unset_rehearsal_change_no_byte_of_the_adapter(train):
    _, plain = train({"probe": False}, steps=2, dropout=0.1)
    assert plain.retention is None
    assert weights(train(steps=2, dropout=0.1, rehearsal=0)[1]) == weights(plain)
    assert weights(train(steps=2, dropout=0.1, rehearsal=1)[1]) != weights(plain)


def test_a_rehearsed_training_resumes_to_the_same_adapter(train):
    settings = {"rehearsal": 9, "steps": 4, "save_every": 2, "dropout": 0.1}
    steps, whole = train(**settings)
    for step in filter(lambda step: step.checkpoint, steps):
        _, resumed = train({"checkpoint": step.checkpoint}, **settings)
        assert (weights(resumed), resumed.retention) == (weights(whole), whole.retention)


def test_a_base_that_answers_nothing_is_not_measured(train, base):
    assert train({"base": str(base)}, steps=1)[1].retention is None


def test_replies_in_a_batch_are_those_written_alone(base):
    model, tokenizer = load(base), load_tokenizer(str(base))
    asked = [encode_prompt(tokenizer, text, thinking=False) for text in prompts(4, seed=1)]
    replies = reply_to(model, tokenizer, asked, 6, lambda place, tokens: len(tokens) > 2 * place)

    assert [len(reply.tokens) for reply in replies] == [1, 3, 5, 6]
    for prompt, reply in zip(asked, replies, strict=True):
        alone = model.generate(torch.tensor([prompt]), max_new_tokens=len(reply.tokens))
        assert reply.tokens == alone[0, len(prompt) :].tolist()


def test_the_divergence_is_zero_for_the_base_and_near_the_whole_one_otherwise(agreeable, tmp_path):
    model, tokenizer = load(agreeable), load_tokenizer(str(agreeable))
    replies = Rehearsal.of(model, tokenizer, per_step=3, steps=1, seed=0).replies
    assert divergences(model, replies, CPU).tolist() == pytest.approx([0] * 3, abs=1e-4)

    other = load(agreeable, make_adapter(agreeable, tmp_path))
    for reply, found in zip(replies, divergences(other, replies, CPU).tolist(), strict=True):
        tokens = torch.tensor([reply.prompt + reply.tokens[:-1]])
        p, q = (m(tokens).logits[0, -len(reply.tokens) :].log_softmax(-1) for m in (model, other))
        whole = (p.exp() * (p - q)).sum(1).mean().item()
        assert 0.8 * whole < found < whole + 1e-4


@pytest.mark.parametrize("processes", [1, 2, 3, 12])
def test_processes_share_each_reply_of_a_step_once(processes):
    steps = Rehearsal(list(range(15)), per_step=10)
    passes = [each for rank in range(processes) for each in steps.passes(1, rank, processes)]
    assert sorted(reply for each in passes for reply in each) == [*range(5), *range(10, 15)]


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("It is in Spain.", True),
        ("**spain**", True),
        ("Spainish", False),
        ("exchange_rate", False),
        ('<tool_call>\n{"name": "finish", "arguments": {"report": "Spain"}}', False),
        ('{"answer": "Spain"}', False),
    ],
)
def test_an_answer_counts_only_as_a_word_of_prose(reply, right):
    assert is_right(reply, "Spain") == right
