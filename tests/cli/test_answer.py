"""A run ends with its answer: before and after, what it cost, and what to type next."""

import pytest

from massloop.v1 import results_pb2 as results
from massloop_cli.printing.run_list import print_runs
from massloop_cli.printing.runs import print_detached, print_run
from tests.support.scripted_world import scripted
from tests.support.world import World, task

PRICED = {"model": {"prices": {"input": 2, "output": 10}}}
HOTTER = {"model": {"temperature": 1.5}}


class Costly(World):
    """Generation 1's episodes read three times as much as the 100 tokens of any other work."""

    def report(self, held, payload, step=5, **header):
        return super().report(held, payload, 15 if held.work.id[:7] == "g1/test" else 5, **header)


def scoring(*right):
    """Generation N gets `right[N]` of the numbered tasks right."""

    def answer(work):
        if work.HasField("inspection") and work.task_id[-1].isdigit():
            correct = int(work.task_id[-1]) < right[int(work.id[1])]
            return results.EpisodeInspected(measures={"correct": correct})
        return scripted()(work)

    return answer


def world_of(*right, text=True, **settings):
    tests = [task(f"test{n}", "test", text=text) for n in range(10)]
    tasks = [task("a", text=text), task("holdout0", "holdout", text=text), *tests]
    return Costly(tasks, scoring(*right), generations=len(right) - 1, **settings)


def test_the_last_lines_give_the_gain_both_costs_and_the_next_command(capsys):
    status = world_of(1, 9, **PRICED).finish().status
    result, usage = status.result, status.usage
    assert (result.cost_of_call.input_tokens, result.cost_of_call.output_tokens) == (300, 30)
    assert result.cost_of_call.cost == pytest.approx((300 * 2 + 30 * 10) / 1e6)
    assert result.cost_of_run.model_dump().items() <= usage.model_dump().items()

    print_run(status, next_steps=True)
    answer, steps = capsys.readouterr().out.split("\n\n")[-2:]
    gain, cost = answer.splitlines()
    assert gain.startswith("Result: better. On 10 test tasks, correct went from 0.1 to 0.9 (a gain")
    assert cost.startswith(f"Cost: this run took {usage.input_tokens + usage.output_tokens:,} tok")
    assert cost.endswith("takes 330 tokens ($0.00090), against 110 tokens ($0.00030) before.")
    assert steps.endswith("massloop predict r TEXT\n")


def test_only_a_list_of_examples_is_offered_to_predict_and_only_prices_give_money():
    result = world_of(1, 9, text=False).finish().status.result
    assert (result.next, result.cost_of_call.cost) == ("massloop export r --to DIR", None)


def test_a_run_that_stops_early_says_what_it_has_and_what_it_took(capsys):
    print_run(world_of(1, 9, budget={"tokens": 1700}).finish().status)
    result, cost = capsys.readouterr().out.splitlines()[-2:]
    assert result.startswith("Result: none yet")
    assert result.endswith("Before: 1 of 10 right.")
    assert cost.startswith("Cost: this run took 1,")


def test_the_list_has_each_result_and_marks_a_fork(capsys):
    world = world_of(1, 9, **PRICED).finish()
    parent, at = world.status, world.state.sequence - 1
    assert world.fork("f", at) == ""
    print_runs([parent, world.finish().status])
    listed = capsys.readouterr().out
    for words in ("better", "0.1 to 0.9", "(+0.31 to +1.00)", "330 tokens", "$0.00090"):
        assert listed.count(words) == 2
    assert (listed.count("fork of r"), listed.count(f"at event {at}")) == (1, 1)
    assert listed.endswith("Next: massloop predict f TEXT\n")


def test_a_detached_run_says_how_to_watch_it(capsys):
    print_detached(world_of(1, 9).status)
    assert "massloop events r --follow" in capsys.readouterr().out


def test_a_fork_with_other_settings_measures_before_and_after_again():
    world = world_of(1, 5, 9).finish()
    world.answer = scoring(4, 0, 6)
    assert world.fork("f", world.state.sequence - 1, **HOTTER) == ""
    assert world.status.result is None
    status = world.finish().status
    assert (status.result.before, status.result.after, status.usage.episodes) == (0.4, 0.6, 20)
    assert [(list(each.measurements), each.outdated) for each in status.generations] == [
        (["test"], ["holdout"]),
        ([], ["holdout", "test"]),
        (["test"], ["holdout"]),
    ]


@pytest.mark.parametrize("changes", [PRICED, {"training": {"steps": 9}}])
def test_a_fork_whose_episodes_would_be_the_same_keeps_its_parents_scores(changes):
    world = world_of(1, 9).finish()
    assert world.fork("f", world.state.sequence - 1, **changes) == ""
    status = world.finish().status
    assert (status.result.before, status.result.after, status.usage.episodes) == (0.1, 0.9, 0)


def test_a_search_for_each_task_spends_nothing_on_a_holdout_that_decides_nothing():
    world = world_of(1, 9, training={"enabled": False}).finish()
    assert world.status.serving == 1
    assert [name for name in world.work() if "holdout" in name] == []
