"""Graphs, timelines, charts and the figures in them."""

import itertools
import random
import re

import pytest

from massloop.analysis.series import estimate
from massloop.domain.workflow import Workflow
from massloop_console.difference import parts_of
from massloop_console.drawing.charts import estimates_chart
from massloop_console.drawing.graph import graph_of
from massloop_console.drawing.timeline import timeline_of
from massloop_console.episode import RolloutView
from tests.support.browsing import Parsed
from tests.support.console_scene import team


def random_team(dice):
    names = dice.sample("abcdefghij", dice.randint(1, 9))
    pairs = [pair for pair in itertools.product(names, names) if dice.random() < 0.2]
    return Workflow.model_validate(
        {
            "agents": [{"id": name, "role": "R", "instruction": "I"} for name in names],
            "hops": [{"from": a, "to": b} for a, b in pairs],
        }
    )


def test_any_two_teams_are_drawn_whole_with_no_box_on_another():
    dice = random.Random(0)
    for _ in range(60):
        before, after = random_team(dice), random_team(dice)
        graph = graph_of(after, before)
        hops = {(hop.source, hop.target) for hop in (*before.hops, *after.hops)}
        drawn = [re.findall(r"\b[a-j]\b", edge.title) for edge in graph.edges]
        assert sorted(tuple(ends) for ends in drawn if len(ends) == 2) == sorted(hops)
        assert {node.id for node in graph.nodes[2:]} == {
            a.id for a in (*before.agents, *after.agents)
        }
        for node in graph.nodes:
            assert 0 <= node.x <= graph.width - node.width
            assert 0 <= node.y <= graph.height - node.height
        for a, b in itertools.permutations(graph.nodes, 2):
            assert not (a.x <= b.x < a.x + a.width and a.y <= b.y < a.y + a.height)


@pytest.mark.parametrize(("before", "after", "mark"), [(0, 3, "added"), (3, 0, "removed")])
def test_a_difference_marks_agents_contracts_and_hops(before, after, mark):
    graph = graph_of(team("x", after), team("x", before))
    assert {node.id: (node.mark, node.contract_mark) for node in graph.nodes[2:]} == {
        "data": ("", ""),
        "writer": ("changed", mark),
        "critic": (mark, ""),
    }
    assert {(edge.title, edge.mark) for edge in graph.edges if edge.mark} == {
        ("writer to critic", mark),
        ("data to critic", mark),
        ("critic returns to writer, at most 2 times", mark),
    }


@pytest.mark.parametrize(
    "edit",
    [
        {"tools": []},
        {"role": "Other"},
        {"contract": {"report": {}}},
        {"contract": {"report": {"const": True}}},
        {"exemplars": [{"prompt": "p", "calls": [{"tool": "finish", "arguments": {}}]}]},
    ],
    ids=str,
)
def test_no_edit_of_an_agent_goes_unmarked(edit):
    agent = {"id": "a", "role": "R", "instruction": "I", "contract": {"report": {"const": 1}}}
    before, after = (Workflow.model_validate({"agents": [a]}) for a in (agent, agent | edit))
    assert [part.name for part in parts_of(before, after) if part.mark] == list(edit)


def test_a_worker_that_is_sent_back_starts_again_where_its_gate_failed(console):
    run = console.console.follower.view.runs["r"]
    rollout = RolloutView(run, console.console.documents, "g1/a/trial-0")
    transcript = rollout.transcript
    _, first, second = timeline_of(
        rollout.episode, transcript, transcript.threads, rollout.facts
    ).spans
    assert first.start < first.end == second.start < second.end
    assert (first.seconds, second.seconds) == (0.3, 0.3)
    assert (first.handoff.recall.retry, second.handoff.recall) == (1, None)


def test_a_chart_survives_any_finite_score_and_has_no_inline_style():
    points = ((0, estimate((1.7e308, -1.7e308))), (1, estimate((0.4,))))
    chart = Parsed(estimates_chart(points, True, 1))
    assert chart.active() == []
    assert "stroke-sealed" in chart.values("class")
