"""Each block, compiled and then run by the executor."""

from itertools import product

import pytest

from massloop.adapters.sandbox.open import open_sandbox
from massloop.domain.blocks import team_size
from massloop.domain.settings import EpisodeSettings
from massloop.governance.classifier import classify
from massloop.v1.work_pb2 import Design
from massloop_optimizer.blocks import PARTS, BlockAgents, compile_design
from tests.support.designs import FIRST, compiled
from tests.support.scripted_episode import agent, finish, job_for, lines, play, run, team, write


def prompts_of(rollout, name):
    opening = [r.messages[-1] for r in rollout.requests_of(name)]
    return [message.content for message in opening if message.role == "user"]


def answering(text, path="answer.txt"):
    """`text` may be a function of the prompt."""

    def reply(request):
        return write(path, text(request.messages[-1].content) if callable(text) else text)

    return [reply, finish()]


def approving(wanted, feedback):
    def reply(request):
        approved = f"| {wanted}\n" in request.messages[-1].content
        return finish({"feedback": "" if approved else feedback, "approved": approved})

    return [reply]


@pytest.mark.parametrize(
    ("design", "agents"),
    [
        ({}, "predictor"),
        ({"summarise": 1}, "summariser predictor"),
        ({"decompose": 2}, "decomposer part_solver_1 part_solver_2 predictor"),
        ({"reflect": 1}, "predictor reflector"),
        ({"debate": 1}, "predictor_1 predictor_2 debater"),
        ({"aggregate": 3}, "predictor_1 predictor_2 predictor_3 aggregator"),
        ({"execute": True}, "predictor tester"),
    ],
)
def test_the_smallest_forms_are_the_papers(tmp_path, design, agents):
    workflow = compiled(tmp_path, **design)
    assert [each.id for each in workflow.agents] == agents.split()
    *delegations, _ = workflow.orchestrator_exemplars[0].calls
    assert [call.arguments["agent"] for call in delegations] == agents.split()


def test_every_design_has_the_size_foretold_and_compiles_from_itself_to_itself():
    settings, members = EpisodeSettings(), BlockAgents.of({"predictor": FIRST}, text=False)
    for sizes in product((0, 2), (0, 4), (0, 1, 3), (1, 3, 7), (False, True)):
        names = ("summarise", "reflect", "debate", "aggregate", "execute")
        design = Design(**dict(zip(names, sizes, strict=True)))
        workflow = compile_design(design, members, settings)
        assert len(workflow.agents) == team_size(design)
        assert (
            compile_design(
                design, BlockAgents.of(dict.fromkeys(PARTS, workflow), text=False), settings
            )
            == workflow
        )


def test_a_design_stays_within_the_runs_tools(tmp_path):
    blocks = {"summarise": 1, "reflect": 1, "debate": 1, "aggregate": 3}
    settings = {"episode": {"tools": ["write_file"]}}
    assert compiled(tmp_path, settings=settings, **blocks).exceeds(11, ["write_file"]) == ""
    coder = team(agent("coder", contract={"files": ["sum.py"]}))
    executing = compiled(tmp_path, {"predictor": coder}, settings=settings, execute=True)
    assert "tester runs a new command" in classify(FIRST, executing, 10, ["write_file"]).summary


def test_a_design_that_is_no_workflow_is_a_problem(tmp_path):
    assert "at most 50" in compiled(tmp_path, aggregate=9, debate=4, reflect=1)
    assert "no block" in compiled(tmp_path, tune=["vote"])


def test_each_summary_builds_on_the_last_and_reaches_the_predictor(tmp_path):
    script = lines(
        summariser_1=[finish("Peru")], summariser_2=[finish("Peru: Lima")], predictor=answering("x")
    )
    rollout = play(tmp_path, script, compiled(tmp_path, summarise=2))
    assert "summariser_1 reported:\n| Peru\n" in prompts_of(rollout, "summariser_2")[0]
    assert "summariser_2 reported:\n| Peru: Lima\n" in prompts_of(rollout, "predictor")[0]


def test_a_reflection_brings_a_second_pass_and_an_approval_ends_it(tmp_path):
    script = lines(
        predictor=answering(lambda prompt: "Lima" if "Look again" in prompt else "Cusco"),
        reflector=approving("Lima", "Look again."),
    )
    rollout = play(tmp_path, script, compiled(tmp_path, reflect=4))
    assert [name for name, _ in rollout.handoffs] == ["predictor", "reflector"] * 2
    passes = [each for each in rollout.conversations if each.agent == "predictor"]
    assert [any(turn.supervised for turn in each.turns) for each in passes] == [False, True]
    assert rollout.files == {"answer.txt": b"Lima"}


def test_a_reflector_that_is_never_satisfied_runs_out_of_rounds(tmp_path):
    script = lines(predictor=answering("Cusco"), reflector=approving("Lima", "No."))
    rollout = play(tmp_path, script, compiled(tmp_path, reflect=2))
    assert (rollout.outcome, len(prompts_of(rollout, "predictor"))) == ("completed", 3)


def test_debaters_see_the_round_before_and_the_last_decides(tmp_path):
    script = lines(
        predictor_1=answering("Cusco"),
        predictor_2=answering("Rio"),
        debater_1_1=answering("Quito"),
        debater_1_2=answering("Lima"),
        debater_2=answering(lambda prompt: "Lima" if "| Lima" in prompt else "?"),
    )
    rollout = play(tmp_path, script, compiled(tmp_path, debate=2))

    def seen(name):
        (prompt,) = prompts_of(rollout, name)
        return [city for city in ("Cusco", "Rio", "Quito", "Lima") if f"| {city}" in prompt]

    assert seen("predictor_2") == []
    assert seen("debater_1_1") == seen("debater_1_2") == ["Cusco", "Rio"]
    assert seen("debater_2") == ["Quito", "Lima"]
    assert rollout.files == {"answer.txt": b"Lima"}


@pytest.mark.parametrize("wrong", [1, 2, 3])
def test_a_wrong_minority_is_outvoted_wherever_it_stands(tmp_path, wrong):
    def first_choice(request):
        report = request.tools[-1].parameters["properties"]["report"]
        return finish({"reasons": "", "choice": report["properties"]["choice"]["enum"][0]})

    chains = {f"predictor_{n}": answering("Rio" if n == wrong else "Lima") for n in (1, 2, 3)}
    script = lines(**chains, aggregator=[first_choice])
    rollout = play(tmp_path, script, compiled(tmp_path, aggregate=3))
    assert rollout.files == {"answer.txt": b"Lima"}


def test_chains_reflect_apart_and_the_vote_waits_for_the_slowest(tmp_path):
    script = lines(
        predictor_1=answering("Rio"),
        predictor_2=answering(lambda prompt: "Lima" if "Again" in prompt else "Rio"),
        predictor_3=answering("Lima"),
        reflector_1=approving("Rio", ""),
        reflector_2=approving("Lima", "Again."),
        reflector_3=approving("Lima", ""),
        aggregator=[finish({"reasons": "", "choice": "predictor_2"})],
    )
    rollout = play(tmp_path, script, compiled(tmp_path, aggregate=3, reflect=1))
    assert [len(prompts_of(rollout, f"predictor_{n}")) for n in (1, 2, 3)] == [1, 2, 1]
    assert (rollout.handoffs[-1], rollout.files) == (("aggregator", []), {"answer.txt": b"Lima"})


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("promised", "path", "broken", "mended"),
    [(["sum.py"], "sum.py", "print(6 +", "print(6 * 7)"), ([], "run.sh", "exit 1", "echo 42")],
)
def test_the_predictors_code_is_run_and_mended(tmp_path, promised, path, broken, mended):
    script = lines(
        predictor=answering(lambda prompt: mended if "It crashes" in prompt else broken, path),
        tester=approving("42", "It crashes."),
    )
    first = team(agent("coder", contract={"files": promised}))
    job = job_for(tmp_path, script, compiled(tmp_path, {"predictor": first}, execute=True))
    rollout = run(job, open_sandbox(job.settings.sandbox, ()))
    before, after = prompts_of(rollout, "tester")
    assert "| [exit 1]" in before
    assert "printed:\n| 42\n" in after
