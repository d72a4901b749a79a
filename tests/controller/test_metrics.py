from massloop.v1 import controller_pb2 as api
from massloop.v1.events_pb2 import GOAL_LOOP
from massloop_controller.metrics import ControllerMetrics
from tests.support.controller_rig import Context, forever, on_a_rig, until


def reading(metrics):
    return {
        " ".join((sample.name.removeprefix("massloop_"), *sample.labels.values())): sample.value
        for family in metrics.families()
        for sample in family.samples
    }


@on_a_rig
async def test_pending_work_is_what_is_queued_or_running_and_needs_no_replica(rig):
    metrics, rig.script = ControllerMetrics(rig.driver), forever
    assert list(reading(metrics)) == ["log_lag_seconds", "log_lag_records"]
    run = await rig.start(tasks=5)
    await until(lambda: reading(metrics).get("pending_work executor"))
    names = ["pending_work executor", "replicas executor", "slots executor", "slots_used executor"]
    assert [reading(metrics)[name] for name in names] == [5, 0, 0, 0]
    assert reading(metrics)["runs_held_up replica"] == 1

    process = rig.add("x", slots=2)
    await until(lambda: len(rig.jobs) == 2)
    assert [reading(metrics)[name] for name in names] == [5, 1, 2, 2]
    await rig.api.PauseRun(api.PauseRunRequest(run=run.id), Context())
    assert [reading(metrics)[name] for name in (names[0], "runs paused")] == [2, 1]
    process.kill()
    await until(lambda: not run.running)
    assert reading(metrics)["attempts_lost_total died"] == 2


@on_a_rig
async def test_a_change_that_a_standing_grant_covers_never_counts_as_waiting(rig):
    metrics, seen = ControllerMetrics(rig.driver), []
    run = await rig.start(tasks=6, goal=GOAL_LOOP, generations=1, training={"enabled": False})
    rig.driver.journal.watchers.append(
        lambda *_: run.waiting and seen.append(reading(metrics)["changes_waiting"])
    )
    rig.add("x")
    await until(lambda: run.stop)
    assert set(seen) == {0}

    rig.driver.journal.watchers.pop()
    gated = await rig.start(tasks=6, goal=GOAL_LOOP, terms={"standing": {}})
    await until(lambda: gated.blocked)
    assert reading(metrics)["changes_waiting"] == len(gated.waiting) > 0


@on_a_rig
async def test_records_that_no_named_key_signed_are_counted_apart_from_repeats(rig):
    metrics = ControllerMetrics(rig.driver)
    run = await rig.start()
    await until(lambda: rig.driver.loaded)
    grant = next(iter(run.state.reread()))
    for mandate, record in ((run.state.id, grant), (run.state.id, b"rubbish"), ("other", grant)):
        await rig.driver.journal.append(mandate, record)
    assert [
        reading(metrics)[f"log_records_total {outcome}"] for outcome in ("stale", "foreign")
    ] == [
        1,
        2,
    ]
