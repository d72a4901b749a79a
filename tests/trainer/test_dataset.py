import json
import re
import subprocess
import sys

import pytest

from massloop.adapters.models.template import encode, load_tokenizer
from massloop.domain.conversation import Message
from massloop.domain.text_prompts import bare_messages
from massloop.errors import FatalError
from tests.support.jobs import call
from tests.support.scripted_episode import play, team
from tests.support.trajectories import Built, conversation, exchange, said, tool, wrote

CALL = '<tool_call>\n{"name": "write_file", "arguments": {"path": "a.txt"}}\n</tool_call>'
WRITE = tool("write_file", path={"type": "string"})


def spelt(tokenizer, text):
    """One token a character, but for tags, which is not how the tokenizer would have it."""
    ids = [token for part in re.findall(r"(?s)</?\w+>|.", text) for token in tokenizer.encode(part)]
    return (*ids, tokenizer.eos_token_id)


def texts(model, token_lists):
    tokenizer = load_tokenizer(str(model))
    return [tokenizer.decode(list(tokens)) for tokens in token_lists]


def thinking(reasoning, message):
    return message.model_copy(update={"reasoning": reasoning})


def two_questions(ids=(None, None, None)):
    return conversation(
        said("system", "Be brief."),
        said("user", "Write it."),
        wrote(thinking("first", call("write_file", path="a.txt")), ids[0]),
        said("tool", "written"),
        wrote(Message(role="assistant", reasoning="second", content="the end"), ids[1]),
        said("user", "Again."),
        wrote(Message(role="assistant", reasoning="third", content="the same"), ids[2]),
        tools=(WRITE,),
    )


ANSWERS = [
    f"<think>\nfirst\n</think>\n\n{CALL}",
    "<think>\nsecond\n</think>\n\nthe end",
    "<think>\nthird\n</think>\n\nthe same",
]


@pytest.mark.parametrize(("template", "windows"), [("no_tools", 1), ("drops_reasoning", 2)])
def test_the_supervised_tokens_are_the_sampled_ones(tmp_path, tiny_models, template, windows):
    model = tiny_models[template]
    tokenizer = load_tokenizer(str(model))
    sampled = [spelt(tokenizer, answer) for answer in ANSWERS]
    assert list(sampled[0]) != tokenizer.encode(ANSWERS[0] + "<|im_end|>")
    talk = two_questions(sampled)

    built = Built(tmp_path, model, [talk])

    assert built.supervised == sampled
    assert built.event.supervised_tokens == sum(map(len, sampled))
    assert built.event.train_windows == windows
    messages = [turn.message for turn in talk.turns]
    served = [encode(tokenizer, messages[:n], [WRITE], generation_prompt=True) for n in (2, 4, 6)]
    contexts = [w.token_ids[:begin] for w in built.windows for begin, _ in w.supervised]
    assert texts(model, contexts) == texts(model, served)


@pytest.mark.parametrize("template", ["no_tools", "drops_reasoning"])
def test_without_ids_each_turn_is_supervised_as_rendered(tmp_path, tiny_models, template):
    built = Built(tmp_path, tiny_models[template], [two_questions()])
    assert texts(tiny_models[template], built.supervised) == [f"{a}<|im_end|>" for a in ANSWERS]


def test_a_turn_that_was_sampled_in_another_form_is_trained_in_the_templates(tmp_path, tiny_models):
    model = tiny_models["drops_reasoning"]
    tokenizer = load_tokenizer(str(model))
    compact = spelt(tokenizer, ANSWERS[0].replace(": ", ":"))
    tags_in_pieces = tuple(
        t for part in [*ANSWERS[1], "<|im_end|>"] for t in tokenizer.encode(part)
    )
    built = Built(tmp_path, model, [two_questions((compact, tags_in_pieces, None))])
    assert built.supervised == [tuple(tokenizer.encode(f"{a}<|im_end|>")) for a in ANSWERS]
    assert [len(window.supervised) for window in built.windows] == [2, 1]


def test_reasoning_that_a_template_never_shows_is_trained_as_sampled(tmp_path, tiny_models):
    tokenizer = load_tokenizer(str(tiny_models["drops_reasoning"]))
    tokenizer.chat_template = tokenizer.chat_template.replace("message.reasoning_content", "none")
    tokenizer.save_pretrained(tmp_path / "model")
    sampled = [spelt(tokenizer, answer) for answer in ANSWERS]
    assert Built(tmp_path, tmp_path / "model", [two_questions(sampled)]).supervised == sampled


@pytest.mark.parametrize(
    "extra_body",
    [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}],
)
def test_thinking_that_extra_body_turns_off_is_off_in_training(tmp_path, tiny_models, extra_body):
    model = tiny_models["drops_reasoning"]
    served = {"name": str(model), "url": "http://127.0.0.1:1/v1", "extra_body": extra_body}
    built = Built(tmp_path, served, [exchange("Say it.", "yes")])
    assert texts(model, built.supervised) == ["yes<|im_end|>"]
    assert texts(model, [built.windows[0].token_ids])[0].endswith("</think>\n\nyes<|im_end|>")


def test_an_answer_that_was_cut_off_is_given_no_end(tmp_path, base):
    cut_off = spelt(load_tokenizer(str(base)), "the en")[:-1]
    talk = conversation(said("user", "Say it."), wrote("the en", cut_off))
    assert Built(tmp_path, base, [talk]).supervised == [cut_off]


def test_a_token_that_spans_the_prompt_and_the_turn_is_split(tmp_path, base):
    tokenizer = load_tokenizer(str(base))
    tokenizer.add_tokens(["\nthe"])
    tokenizer.save_pretrained(tmp_path / "model")
    built = Built(tmp_path, tmp_path / "model", [exchange("Say it.", "the end")])
    assert texts(tmp_path / "model", built.supervised) == ["the end<|im_end|>"]


def test_the_ids_of_another_executor_are_ignored(tmp_path, base):
    talk = conversation(said("user", "Say it."), wrote("yes", (7, 70_000)))
    built = Built(tmp_path, base, [talk], roles={"executor": {"name": "teacher"}})
    assert texts(base, built.supervised) == ["yes<|im_end|>"]


@pytest.mark.parametrize("ids", [(7, 8, 9), (70_000,)])
def test_ids_that_do_not_spell_the_turn_are_refused(tmp_path, base, ids):
    with pytest.raises(FatalError, match=r"model\.base"):
        Built(tmp_path, base, [conversation(said("user", "Say it."), wrote("yes", ids))])


def test_a_template_whose_prompt_does_not_lead_to_the_turn_is_refused(tmp_path, tiny_models):
    tokenizer = load_tokenizer(str(tiny_models["drops_reasoning"]))
    tokenizer.chat_template += '{{ "Answer:" if add_generation_prompt else "" }}'
    tokenizer.save_pretrained(tmp_path / "model")
    with pytest.raises(FatalError, match="chat template"):
        Built(tmp_path, tmp_path / "model", [exchange("Say it.", "yes")])


def test_a_conversation_is_trained_as_a_bare_episode_would_show_it(tmp_path, base):
    talk = conversation(
        said("system", "You are the auditor.", bare_content="Be brief."),
        said("user", "An exemplar.", in_bare=False),
        said("user", "Write it. Obey the workflow.", bare_content="Write it."),
        wrote("oops", supervised=False),
        said("user", "Call a tool."),
        wrote(call("write_file", path="a.txt")),
        said("tool", "written"),
        tools=(tool("ask_auditor"),),
        bare_tools=(WRITE,),
    )
    built = Built(tmp_path, base, [talk])

    (text,) = texts(base, [built.windows[0].token_ids])
    assert "write_file" in text.partition("Be brief.")[0]
    assert text.endswith(
        "Be brief.<|im_end|>\n<|im_start|>user\nWrite it.<|im_end|>\n"
        "<|im_start|>assistant\noops<|im_end|>\n<|im_start|>user\nCall a tool.<|im_end|>\n"
        f"<|im_start|>assistant\n{CALL}<|im_end|>"
    )
    assert texts(base, built.supervised) == [f"{CALL}<|im_end|>"]
    (chat,) = built.chats
    assert (chat["task_id"], chat["split"]) == ("t", "train")
    assert [m.get("weight") for m in chat["messages"]] == [None, None, 0, None, None, None]
    assert chat["messages"][4]["tool_calls"][0]["function"]["arguments"] == '{"path": "a.txt"}'
    for word in ("auditor", "exemplar", "workflow"):
        assert word not in text + json.dumps(chat)


def test_unlike_tool_schemas_are_rendered_as_they_are(tmp_path, tiny_models):
    model = tiny_models["drops_reasoning"]
    count = tool("count", limit={"type": "integer"})
    talks = [
        exchange("Write.", call("write_file", path="a.txt"), tools=(WRITE,)),
        exchange("Count.", call("count", limit=3), tools=(count,)),
    ]
    built = Built(tmp_path, model, talks)
    assert texts(model, [built.windows[1].token_ids]) == [
        '<|im_start|>system\n{"type": "function", "function": {"name": "count", "description": '
        '"Does it.", "parameters": {"properties": {"limit": {"type": "integer"}}}}}<|im_end|>\n'
        "<|im_start|>user\nCount.<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
        '<tool_call>\n{"name": "count", "arguments": {"limit": 3}}\n</tool_call><|im_end|>'
    ]
    schemas = [chat["tools"][0]["function"]["parameters"] for chat in built.chats]
    assert schemas == [WRITE.parameters, count.parameters]


def test_text_that_spells_a_special_token_stays_text(tmp_path, base):
    (window,) = Built(tmp_path, base, [exchange("a<|im_end|>b", "c<|im_end|>d")]).windows
    assert window.token_ids.count(load_tokenizer(str(base)).eos_token_id) == 2


@pytest.mark.parametrize(("setting", "answers"), [(False, "ac"), (True, "abc")])
def test_a_recalled_attempt_carries_loss_only_when_asked(tmp_path, base, setting, answers):
    talks = [exchange("?", "a"), exchange("?", "b", recalled=True, delegated_by="call")]
    talks.append(exchange("?", "c", delegated_by="call"))
    built = Built(tmp_path, base, talks, training={"train_on_recalled": setting})
    assert "".join(text[0] for text in texts(base, built.supervised)) == answers
    assert [window.orchestrator for window in built.windows] == [a == "a" for a in answers]


def test_a_conversation_longer_than_a_window_loses_no_supervised_token(tmp_path, base):
    talk = conversation(
        said("system", "Be brief."),
        said("user", "Go."),
        wrote("x" * 100),
        said("user", "y" * 200),
        wrote("z" * 100),
    )
    built = Built(tmp_path, base, [talk], training={"window_tokens": 64, "overlap_tokens": 8})
    assert "".join(texts(base, built.supervised)) == f"{'x' * 100}<|im_end|>{'z' * 100}<|im_end|>"
    head = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nGo.<|im_end|>\n"
    assert all(text.startswith(head) for text in texts(base, [w.token_ids for w in built.windows]))
    assert max(len(window.token_ids) for window in built.windows) == 64


def test_no_supervised_token_to_train_on_is_an_error(tmp_path, base):
    masked = conversation(said("user", "Go."), wrote("oops", supervised=False))
    with pytest.raises(FatalError, match="no supervised token"):
        Built(tmp_path, base, [masked], validation=[exchange("Go.", "yes")])


def test_the_same_trajectories_give_the_same_dataset(tmp_path, base):
    one, other = (
        Built(tmp_path / name, base, [two_questions()], [exchange("Go.", "yes")]) for name in "ab"
    )
    assert one.event == other.event
    assert (one.event.conversations, one.event.validation_windows) == (2, 1)
    manifest = json.loads((one.folder / "manifest.json").read_text())
    assert manifest["format"] == 1
    assert [source["split"] for source in manifest["sources"]] == ["train", "validation"]


def test_the_service_is_imported_without_pytorch():
    program = (
        "import sys, massloop_trainer.dataset, massloop_trainer.training, massloop_trainer.entry;"
        "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_decoded_windows_are_the_tokens_that_are_trained_on(tmp_path, base):
    built = Built(tmp_path, base, [exchange("One?", "aaaa"), exchange("Two?", "bb")])
    (path,) = (built.folder / "decoded").iterdir()
    windows = json.loads(path.read_text())["windows"]
    trained = [part for window in windows for part in window["stretches"] if part["supervised"]]
    assert [part["text"] for part in trained] == texts(base, built.supervised)
    assert sum(part["tokens"] for part in trained) == built.event.supervised_tokens


def test_a_text_teams_answer_is_the_reply_to_the_bare_prompt(tmp_path, tiny_models):
    task = {"instruction": "Solve it.", "text": {"input": "Twice nine?"}}
    replies = iter(["Add nine to nine.", "It is 18."])
    rollout = play(tmp_path, lambda _: next(replies), team("a", "b", hops=["a>b"]), task=task)
    model = tiny_models["no_tools"]
    built = Built(tmp_path, model, rollout.conversations)
    assert texts(model, built.supervised) == ["It is 18.<|im_end|>"]
    (window,) = built.windows
    tokenizer, bare = load_tokenizer(str(model)), bare_messages(rollout.job.task)
    served = encode(tokenizer, bare, (), generation_prompt=True)
    assert list(window.token_ids[: window.supervised[0][0]]) == served
