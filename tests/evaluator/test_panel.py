"""Each way of judging, on a scripted model."""

import asyncio
import json
import math
from dataclasses import replace

import pytest

from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.records import Episode, Verdict
from massloop.domain.task import Task
from massloop.v1.results_pb2 import WINNER_A, WINNER_B, WINNER_INVALID
from massloop.v1.work_pb2 import DAMAGE_MISTAKE, Panel, VerdictWork, Work
from massloop_evaluator.panel import ask_panel
from tests.support.jobs import ScriptedModel, make_job, store_in
from tests.support.judged_pairs import TEAM, reply, shown, token, tree

SUM = {"input": "What is 2 + 3?"}
KINDS = {"input": "It crashed.", "choices": ["billing", "software_bug", "login"]}


@pytest.fixture
def ask(tmp_path):
    def ask(script, panel, a, b=None, text=SUM, damage=0, settings=None):
        store = store_in(tmp_path)

        def episode(answer):
            fields = {"task_id": "t", "workflow": None, "outcome": "completed", "trajectory": TEAM}
            workspace = tree(store, {"answer.txt": answer})
            return store.put_document(Episode(**fields, answer=answer, workspace=workspace))

        pair = VerdictWork(a=episode(a), b=b and episode(b), damage=damage, panel=Panel(**panel))
        task = store.put_document(Task(id="t", instruction="Do it.", text=text))
        model = ScriptedModel(script)
        job = make_job(tmp_path, Work(id="v", task=task, verdict=pair), model, settings)
        reached = asyncio.run(ask_panel(job, open_sandbox(job.settings.sandbox)))
        return reached, store.get_document(reached.verdict, Verdict), model.requests

    return ask


def likely(score):
    """`score(prompt, continuation)`, where the prompt is all of the messages."""

    def script(request):
        prompt = "\n".join(message.content for message in request.messages)
        return replace(
            reply(""), likelihoods=[score(prompt, each) for each in request.continuations]
        )

    return script


def biased(prompt, continuation):
    lean = {" billing": -1, " software bug": -9, " login": -5}[continuation]
    return lean + 3 * ("crashed" in prompt and "bug" in continuation)


@pytest.mark.parametrize("bias", [[-1, -9, -5], []])
def test_solving_divides_out_a_common_answer_by_its_mean_or_by_a_blank_input(ask, bias):
    panel = {"weights": {"solve": 1}, "bias": bias, "likelihoods": True}
    reached, _, requests = ask(likely(biased), panel, "billing", "software_bug", KINDS)
    assert (reached.winner, reached.margins, len(requests)) == (
        WINNER_B,
        {"solve": -3},
        2 - bool(bias),
    )


def test_one_episode_is_rated_against_the_best_other_choice(ask):
    def score(prompt, continuation):
        if continuation == "\n\nIt crashed.":
            return -4 if prompt.endswith("Answer: login") else -6
        return biased(prompt, continuation)

    panel = {"weights": {"solve": 1, "reverse": 0.5}, "likelihoods": True}
    reached, verdict, _ = ask(likely(score), panel, "software_bug", text=KINDS)
    assert verdict.answers == ("software_bug", "login")
    assert reached.preference == pytest.approx(1 / (1 + math.exp(-(3 - 0.5 * 2))), abs=1e-6)


@pytest.mark.parametrize(("count", "scored", "rival"), [(16, 16, "c5"), (77, 2, "c1")])
def test_of_many_choices_only_the_two_compared_are_scored_in_reverse(ask, count, scored, rival):
    def script(request):
        if request.choices:
            return request.choices[0]
        return likely(lambda prompt, _: {"c0": -1, "c5": -2}.get(prompt[-2:], -3))(request)

    text = {"input": "It crashed.", "choices": [f"c{number}" for number in range(count)]}
    panel = {"weights": {"reverse": 1}, "likelihoods": True}
    reached, verdict, requests = ask(script, panel, "c0", text=text)
    assert (reached.winner, verdict.answers) == (WINNER_A, ("c0", rival))
    assert sum(bool(request.continuations) for request in requests) == scored


def test_agreement_counts_results_and_not_wording(ask):
    said = iter(["2 + 3 is five.\nAnswer: 5", "Answer: 5.0", "Answer: 6", "The answer is 5"])
    reached, _, requests = ask(lambda _: next(said), {"weights": {"agree": 1}}, "So 5", "6")
    assert reached.margins["agree"] == pytest.approx(math.log(3.5 / 1.5), abs=1e-4)
    assert len({request.seed for request in requests}) == 4
    assert not any("So 5" in shown(request) for request in requests)


def test_criteria_are_asked_one_at_a_time_and_a_leaning_to_yes_drops_out(ask):
    def script(request):
        yes = 0.99 if "|5" in shown(request) and "Is a number" in shown(request) else 0.9
        return reply("Yes", tokens=[token("Yes", yes, {"No": 1 - yes})])

    settings = {"judge": {"rubric": ["Is a number", "Is short"]}}
    reached, _, requests = ask(script, {"weights": {"criteria": 1}}, "5", "x", settings=settings)
    assert reached.margins["criteria"] == pytest.approx(math.log(99 / 9) / 2, abs=1e-4)
    assert [shown(request).count("Is ") for request in requests] == [1] * 4


@pytest.mark.sandbox
def test_the_judges_own_test_is_run_on_each_side_in_the_sandbox(ask, tmp_path):
    (secret := tmp_path / "outside.txt").write_text("x")
    script = (
        f"try:\n    open({str(secret)!r}, 'w')\nexcept OSError:\n    pass\n"
        "assert int(open('answer.txt').read()) == 2 + 3"
    )
    reached, _, requests = ask(
        lambda _: json.dumps({"script": script}), {"weights": {"tests": 1}}, "77", "5"
    )
    assert (reached.winner, secret.read_text()) == (WINNER_B, "x")
    assert "77" not in shown(requests[0])


def test_a_way_that_cannot_be_used_abstains(ask):
    both = {"weights": {"reverse": 9, "solve": 1}}
    assert ask(lambda _: "Answer: 5", both, "5", "6")[0].margins.keys() == {"solve"}
    assert ask(lambda _: "5", {"weights": {"reverse": 1}}, "5", "6")[0].winner == WINNER_INVALID


def test_a_free_answer_is_tested_against_the_models_reply_to_an_altered_input(ask):
    def adds(request):
        return f"Answer: {sum(int(word) for word in shown(request)[:-1].split() if word.isdigit())}"

    reached, verdict, _ = ask(adds, {"weights": {"solve": 1}}, "5", damage=DAMAGE_MISTAKE)
    assert (reached.winner, verdict.answers) == (WINNER_A, ("5", "Answer: 6"))
    assert ask(lambda _: "5", {"weights": {"solve": 1}}, "5", damage=DAMAGE_MISTAKE)[0].untestable


def test_a_choice_is_tested_on_an_input_written_for_it_against_the_models_own_mistake(ask):
    def script(request):
        if request.schema:
            return json.dumps({"input": "Which\nnow?"})
        return request.choices[-1] if request.choices else "Answer: x"

    text = {"input": "Story.\nWhich?\n- x\n- y\n- z", "choices": ["x", "y", "z"], "marker": "-"}
    _, verdict, requests = ask(
        script, {"weights": {"solve": 1}}, "x", text=text, damage=DAMAGE_MISTAKE
    )
    right, wrong = verdict.answers
    assert verdict.input == shown(requests[1]) == "Story.\nWhich now?\n- x\n- y\n- z"
    assert f'the answer is "{right}"' in shown(requests[0])
    assert wrong == [each for each in "xyz" if each != right][-1]
