"""What a config of text tasks gets without asking."""

import pytest

CONFIG = "model: {name: org/model}\ntasks: {from: rows.csv, input: text, answer: kind}\n"
ROWS = "text,kind\n" + "".join(f"Ticket {n},{'bug' if n % 2 else 'bill'}\n" for n in range(40))
VOTE = """agents:
  - {id: a, role: Solver, instruction: Answer.}
  - {id: z, role: Counter, instruction: Count., sees: [a], picks: true}
hops: [{from: a, to: z}]
"""


@pytest.fixture
def rows(empty):
    return empty.write({"massloop.yaml": CONFIG, "rows.csv": ROWS, "vote.yaml": VOTE})


def test_rows_share_a_workflow_and_need_no_sandbox(rows):
    settings = rows.load().settings
    assert (settings.search.strategy, settings.episode.tools) == ("race", ())
    assert settings.collection.against_bare == "skip"


def test_a_folder_of_tasks_gets_none_of_them(project):
    assert project.load().settings.search.strategy == "pooled"


def test_a_users_key_and_a_preset_win_and_leave_the_rest(rows):
    staged = rows.load("search.staged.tasks=5").settings.search.staged
    assert (staged.tasks, staged.repeats) == (5, 1)
    paper = rows.load("preset=paper").settings
    assert (paper.search.strategy, paper.collection.keep) == ("incumbent", 15)


def test_a_vote_needs_branches_only_where_agents_can_write_files(rows):
    assert rows.load("workflow=vote.yaml").tasks[0].workflow.final_agent() == "z"
    assert "give a a `branch`" in rows.refusal("workflow=vote.yaml", "episode.tools=[write_file]")


def test_replies_are_greedy_unless_a_temperature_is_given(rows):
    assert rows.load().settings.episode.greedy
    assert not rows.load("model.temperature=0.6").settings.episode.greedy
