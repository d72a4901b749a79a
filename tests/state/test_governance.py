"""Mandates, change requests, the promotion gate, and the principal's acts."""

from datetime import UTC, datetime

import pytest

from massloop.governance.mandate import SERVICES
from massloop.state.events import public_key
from massloop.v1 import events_pb2 as events
from massloop.v1 import governance_pb2 as governance
from massloop.v1 import results_pb2 as results
from massloop.v1 import work_pb2 as work
from tests.support.scripted_world import PROMOTES, governed, proposing, scripted, waiting
from tests.support.world import KEYS, World, named, task


def test_a_changed_contract_waits_untried_while_other_tasks_go_on():
    world = governed(proposing("contract_change"))
    assert (world.status.status, world.status.stop_reason) == ("waiting", "approval")
    assert world.run.generations[1].task_states["b"].chosen.train
    assert "g1/a/trial-1" not in world.work()

    request = waiting(world)
    assert world.answer_change(request) == ""
    assert world.finish().status.generations[1].workflows["a"] == request.subject
    assert "not waiting" in world.answer_change(request)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        *(
            ({"signer": name}, "does not name its key")
            for name in (*SERVICES, "principal", "stranger")
        ),
        ({"subject": named("other")}, "another digest"),
        ({"change": "other"}, "not waiting"),
    ],
)
def test_only_an_approver_can_approve_and_only_what_was_asked(fields, reason):
    world = governed(proposing("team"))
    assert reason in world.answer_change(waiting(world), **fields)
    assert world.finish().run.blocked


def test_a_rejected_change_is_never_tried_and_the_optimizer_hears_why():
    world = governed(proposing("team"))
    world.answer_change(waiting(world), approved=False, reason="too large")
    told = world.finish().work()["g1/a/proposal-2"].proposal.history[-1]
    assert (told.result, told.problem) == (work.TRIAL_RESULT_REJECTED, "too large")
    assert "g1/a/trial-1" not in world.work()


def test_a_change_that_exceeds_the_mandate_is_refused_and_cannot_be_approved():
    world = governed(proposing("tools", kind=governance.CHANGE_CLASS_MANDATE_EXCEEDING))
    assert "g1/a/trial-1" not in world.work()
    assert world.work()["g1/a/proposal-2"].proposal.history[-1].result == work.TRIAL_RESULT_REFUSED
    assert [request.task_id for request in world.payloads("change_requested")] == [""]


@pytest.mark.parametrize(("best", "asked"), [(("trial-1",), True), (("trial-0",), False)])
def test_before_adoption_a_person_sees_only_winners(best, asked):
    world = governed(proposing("team", best=best), gate="before_adoption")
    assert ("g1/a/trial-1" in world.work(), world.run.blocked) == (True, asked)
    if asked:
        assert waiting(world).episodes == ["g1/a/trial-1", "g1/a/trial-0"]
        world.answer_change(waiting(world), approved=False)
    assert world.finish().status.generations[1].workflows["a"] == task("a").workflow


@pytest.mark.parametrize(
    ("aspects", "standing", "used"),
    [
        (["contract_addition", "wording"], {"contracts": "additions"}, ["contracts"]),
        (["contract_change"], {"contracts": "additions"}, None),
        (["contract_change"], {"contracts": "any"}, ["contracts"]),
        (["team"], {"agents": 2}, ["agents"]),
        (["team"], {"agents": 1}, None),
        (["team", "tools"], {"agents": 2}, None),
        (["reading", "tools"], {"tools": True, "reading": True}, ["reading", "tools"]),
        (["unheard_of"], {"contracts": "any", "agents": 9, "tools": True, "reading": True}, None),
    ],
)
def test_a_standing_grant_must_cover_all_of_a_change_and_each_use_is_recorded(
    aspects, standing, used
):
    world = governed(proposing(*aspects), standing | PROMOTES)
    uses = [list(use.grants) for use in world.payloads("standing_grant_used") if use.task_id]
    assert (uses, world.run.blocked) == ([used] if used else [], not used)


def test_an_amendment_can_cover_a_change_that_waits():
    world = governed(proposing("team"))
    world.amend(standing={"agents": 2, **PROMOTES})
    assert world.finish().status.stop_reason == "completed"


def test_time_spent_waiting_for_a_person_is_not_charged():
    world = governed(proposing("team"), budget={"hours": 1})
    world.clock += 5 * 3_600_000
    world.answer_change(waiting(world))
    assert world.finish().status.stop_reason == "completed"


def holdout(score, opinion, count=6, **settings):
    """Generation 0 scores 1 on every holdout task, and later ones `score(task)`."""

    def answer(asked):
        if asked.HasField("inspection"):
            value = 1 if asked.id.startswith("g0") else score(asked.task_id)
            return results.EpisodeInspected(measures={} if value is None else {"reward": value})
        if asked.id.endswith("/opinion"):
            new_is_a = asked.verdict.pair.a > asked.verdict.pair.b
            return results.VerdictReached(winner=2 - (new_is_a == opinion))
        return scripted()(asked)

    tasks = [task("a"), *(task(f"h{number}", "holdout") for number in range(count))]
    return governed(answer, tasks=tasks, **settings)


@pytest.mark.parametrize(
    ("score", "count", "promoted"),
    [(0.96, 2, True), (0.95, 2, True), (0.94, 2, False), (None, 2, False), (1, 0, False)],
)
def test_promotion_by_standing_grant_needs_holdout_measures_that_hold(score, count, promoted):
    world = holdout(lambda name: score, False, count, standing={**PROMOTES, "max_drop": 0.05})
    assert world.status.generations[1].status == ("promoted" if promoted else "waiting")
    assert world.status.serving == promoted


@pytest.mark.parametrize(
    ("falling", "opinion", "alarm"),
    [(6, True, True), (5, True, True), (4, True, False), (6, False, False)],
)
def test_a_rising_opinion_beside_a_falling_measure_waits_however_tolerant_the_grants(
    falling, opinion, alarm
):
    def score(name):
        return float(int(name[1]) >= falling)

    strict = holdout(score, opinion).status.generations[1]
    assert (strict.status, strict.diverged) == ("rejected", alarm)
    world = holdout(score, opinion, standing={**PROMOTES, "max_drop": 1})
    assert (len(world.payloads("divergence_detected")), world.run.blocked) == (alarm, alarm)
    if alarm:
        assert waiting(world).evidence.wins == 6
        world.answer_change(waiting(world))
    assert world.finish().status.generations[1].status == "promoted"


def test_a_rejected_generation_is_no_parent():
    world = governed(scripted(), standing={}, generations=2)
    world.answer_change(waiting(world), approved=False)
    world.answer_change(waiting(world.finish()))
    _, first, second = world.finish().status.generations
    assert (first.status, second.status, second.parent) == ("rejected", "promoted", 0)
    assert world.run.withdrawn() == [first.adapter_digest]


def until(world, reached):
    while not reached():
        world.control(world.due())
        if world.in_flight and not reached():
            world.land(world.in_flight.pop(0))
    return world


def test_a_rollback_abandons_the_cycle_in_hand_and_history_stays():
    world = World([task("a")], scripted(), generations=3)
    until(world, lambda: "g3/a/trial-0" in world.run.running)
    assert "go back to are: 0, 1" in world.act(governance.GenerationRolledBack(to=2), "r")
    assert world.act(governance.GenerationRolledBack(to=1), "r") == ""
    assert "is over" in world.land(world.in_flight.pop())

    generations = world.finish().status.generations
    assert [g.status for g in generations[1:]] == [
        "promoted",
        "rolled_back",
        "abandoned",
        "promoted",
    ]
    assert generations[4].parent_adapter_digest == generations[1].adapter_digest
    assert world.run.withdrawn() == [generations[2].adapter_digest]


def test_a_finished_run_can_be_rolled_back_and_taken_further_within_its_mandate():
    world = World([task("a")], scripted()).finish()
    world.act(governance.GenerationRolledBack(to=1), "r")
    assert (world.status.serving, world.status.status) == (1, "completed")
    assert "does not allow its generations" in world.resume(generations=3)
    world.amend(limits={"generations": 3})
    assert world.resume(generations=3) == ""
    assert (world.finish().status.serving, world.status.generations[3].parent) == (3, 1)


def test_a_suspension_starts_nothing_and_loses_nothing():
    world = World()
    world.control(world.due())
    stale = world.due(slots=9)
    assert world.act(governance.MandateSuspended()) == ""
    suspension = world.log[-1]
    assert "not moving" in world.land(stale[0])
    assert world.land(world.in_flight.pop()) == ""
    assert (world.status.stop_reason, world.due()) == ("suspended", [])
    assert "suspended" in world.resume()

    world.act(governance.MandateResumed())
    assert "last act" in world.land(suspension)
    assert world.finish().outcome() == World().finish().outcome()


def test_a_promotion_that_lands_after_a_revocation_is_rejected():
    world = World([task("a")], scripted())
    decisions = lambda: [due.decision for due, *_ in world.plan.decisions.values()]  # noqa: E731
    while not any(isinstance(decision, events.GenerationPromoted) for decision in decisions()):
        world.control(world.due())
        if world.in_flight:
            world.land(world.in_flight.pop(0))
    (promotion,) = world.due()
    assert "does not name" in world.act(governance.MandateRevoked(), signer="approver")
    assert world.act(governance.MandateRevoked()) == ""
    assert world.land(promotion)
    assert (world.status.status, world.status.serving) == ("revoked", 0)
    assert world.run.withdrawn() == [world.status.generations[1].adapter_digest]
    assert "revoked" in world.act(governance.MandateResumed())
    assert "revoked" in world.resume()
    assert "revoked" in world.fork("f", 5)
    assert world.act(governance.ArtifactErased(digest=named("secret"))) == ""


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"tokens": 2_000}, "mandate_limit"),
        ({"expires": datetime.fromtimestamp(60, UTC)}, "mandate_expired"),
    ],
)
def test_a_mandates_limit_stops_the_run_until_it_is_amended(limits, reason):
    world = World(terms={"limits": limits}).finish()
    assert (world.status.status, world.status.stop_reason) == ("waiting", reason)
    assert world.run.tokens_spent <= 2_000
    world.resume()
    assert world.finish().status.stop_reason == reason
    world.amend(limits={})
    world.resume()
    assert world.finish().outcome() == World().finish().outcome()


def test_forks_share_their_mandates_tokens():
    whole = World().finish().run.tokens_spent
    world = World(terms={"limits": {"tokens": whole + 1_000}}).finish()
    world.fork("f", 2)
    assert world.finish().status.stop_reason == "mandate_limit"
    assert world.state.tokens_spent <= whole + 1_000


def test_a_narrower_mandate_stops_a_run_that_it_no_longer_covers():
    world = World()
    world.amend(tools=["read_file"])
    assert "episode.tools" in world.finish().status.detail
    assert not world.work()


def test_new_tasks_join_the_next_cycle():
    world = World([task("a")], scripted())
    world.amend(tasks=[task("a"), task("new")])
    generations = world.finish().status.generations
    assert [sorted(g.workflows) for g in generations[1:]] == [["a"], ["a", "new"]]


def test_a_rotated_key_signs_no_more_and_can_never_approve():
    world, old, new = World(), public_key(KEYS["executor"]), public_key(KEYS["stranger"])
    world.control(world.due())
    services = world.state.terms.services | {"executor": new}
    assert "still has a role" in world.amend(distrusted=[{"key": old, "since": 3}])
    assert world.amend(services=services, distrusted=[{"key": old, "since": 3}]) == ""
    assert "does not name its key" in world.land(world.in_flight[0])
    held = next(iter(world.run.running.values()))
    assert world.land(world.report(held, results.HandoffChecked(), signer="stranger")) == ""
    assert "trust a distrusted key again" in world.amend(distrusted=[])
    assert "service's key" in world.amend(approvers={"loop": old})
    assert "base model" in world.amend(model="other")


def test_a_principal_can_hand_over():
    world = World()
    world.amend(principal=public_key(KEYS["stranger"]))
    assert "does not name" in world.act(governance.MandateRevoked())
    assert world.act(governance.MandateRevoked(), signer="stranger") == ""
    assert world.state.founder == public_key(KEYS["principal"])


def test_a_sealed_check_that_passes_its_known_bad_stops_the_run_before_any_episode():
    def answer(asked):
        if asked.trial.sealed == named("sealed", "a"):
            return governance.ChecksTried(passed=["guards/lax.sh"])
        return None

    world = World([task("a", guarded=True, scripted=True), task("b")], answer).finish()
    assert (world.status.stop_reason, world.status.usage.episodes) == ("sealed_check", 0)
    assert "task a: guards/lax.sh" in world.status.detail

    world.amend(tasks=[task("a", guarded=True, scripted=True, sealed=named("mended")), task("b")])
    world.resume()
    assert world.finish().status.stop_reason == "completed"


def test_a_run_cannot_finish_a_cycle_past_the_generations_that_it_is_left_with():
    world = World([task("a")], scripted())
    until(world, lambda: "g2/a/trial-0" in world.run.running)
    world.amend(limits={"generations": 1})
    assert world.finish().status.stop_reason == "mandate_limit"
    at = world.state.sequence
    assert world.resume(generations=1) == ""
    for _ in ("the run", "its fork"):
        status = world.finish().status
        assert (status.stop_reason, status.serving) == ("completed", 1)
        assert status.generations[2].status == "abandoned"
        world.fork("f", at, generations=1)


def test_moving_the_gate_forward_calls_off_a_trial_and_an_approval_takes_it_up_again():
    terms = {"standing": PROMOTES, "gate": "before_adoption"}
    world = World([task("a")], proposing("team"), terms=terms, generations=1)
    name = "g1/a/trial-1"
    held = until(world, lambda: name in world.run.running).run.running[name]
    world.land(world.report(held, results.HandoffChecked(snapshot=named("half")), step=1))
    world.amend(gate="before_trial")
    world.abandon(held)
    assert world.finish().run.blocked
    assert [one.attempt for one in world.payloads("work_assigned") if one.work.id == name] == [1]

    world.answer_change(waiting(world))
    world.control(world.due())
    again = world.run.running[name]
    assert (again.attempt, again.resume_from) == (2, named("half"))
    assert world.finish().status.stop_reason == "completed"


def test_tokens_that_one_run_has_reserved_hold_another_back_and_do_not_stop_it():
    world = World([task("a")], terms={"limits": {"tokens": 250}})
    world.control(world.due())
    world.fork("f", 4)
    assert (world.due(), world.status.status) == ([], "running")


def test_only_a_service_can_charge_tokens_to_an_abandoned_attempt():
    world = World()
    world.control(world.due())
    held = next(w for w in world.run.running.values() if w.work.HasField("episode"))
    world.abandon(held)
    assert world.land(world.report(held, results.EpisodeFinished(), emitter="approver"))
    assert world.run.tokens_spent == 0
