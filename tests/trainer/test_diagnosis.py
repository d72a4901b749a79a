"""What a real kubelet reports and the stand-in for one does not, as made-up statuses."""

import asyncio
from types import SimpleNamespace

import pytest

from massloop.adapters.artifacts.key_value import KeyValueStore
from massloop.adapters.cluster.objects import Events, Object, Pods
from massloop.adapters.gpus.allocation import Allocation
from massloop.errors import FatalError, MassloopError
from massloop.v1.work_pb2 import TrainingWork, Work
from massloop_trainer.cluster import diagnosis, jobs
from massloop_trainer.reporting import Reporter
from massloop_trainer.request import Mailbox, Notes, Outcome, Step
from tests.support.jobs import make_job

DIGEST = "sha256:" + "0" * 64
OUTCOME = Outcome(
    adapter=DIGEST, merged="", rank=1, base=DIGEST, kept=Step(step=1, loss=1), gpu=False
)
FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}
DISRUPTED = [{"type": "DisruptionTarget", "status": "True"}]


class Scene:
    """A cluster that always shows the same pods. The training ends after a few looks."""

    def __init__(self, pods, events=(), status=None):
        self._pods, self._events, self._status = pods, events, status or {}
        self.exists, self.made, self.looks = False, 0, 0

    def create(self, _):
        self.exists, self.made = True, self.made + 1

    def delete(self, _):
        self.exists = False

    def job(self, _):
        return Object(metadata={"uid": "1"}, status=self._status) if self.exists else None

    def pods(self, _):
        return Pods(metadata={}, items=self._pods)

    def events(self, _):
        return Events(items=self._events)

    def await_change(self, *_):
        self.looks += 1
        if self.looks == 2:
            self.mailbox.put_notes(Notes(outcome=OUTCOME))


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "PAUSE_SECONDS", 0)

    def watch(scene):
        work = Work(id="training", training=TrainingWork(dataset=DIGEST))
        job = make_job(tmp_path, work, settings={"limits": {"outage_seconds": 0}})
        scene.mailbox = Mailbox(KeyValueStore.in_folder(tmp_path / "training"), "key")
        template = SimpleNamespace(given=Allocation(), name=str, manifest=lambda *_: {})
        trainer = SimpleNamespace(cluster=scene, template=template)
        return asyncio.run(jobs.Jobs.__call__(trainer, job, scene.mailbox, Reporter(job)))

    return watch


def pod(phase, metadata=None, **status):
    return {"metadata": metadata or {}, "status": {"phase": phase, **status}}


def event(kind, reason, second):
    return {"type": kind, "reason": reason, "lastTimestamp": f"2026-01-01T00:00:0{second}Z"}


def test_a_pod_that_outgrows_its_disk_stops_the_run_though_its_job_has_replaced_it(watch):
    words = 'Usage of EmptyDir volume "scratch" exceeds the limit "1Gi". '
    scene = Scene([pod("Failed", reason="Evicted", message=words), pod("Running")])
    with pytest.raises(FatalError, match=r"passed a limit: .*scratch"):
        watch(scene)
    assert not scene.exists


def test_a_pod_that_a_pressed_node_evicts_is_only_replaced(watch):
    evicted = pod("Failed", reason="Evicted", conditions=DISRUPTED)
    assert watch(Scene([evicted, pod("Running")])) == OUTCOME


def test_a_pod_that_a_pressed_node_turns_away_is_tried_again(watch):
    words = "Pod was rejected: The node had condition: [DiskPressure]. "
    with pytest.raises(MassloopError, match=r"lost its pod.*DiskPressure") as caught:
        watch(Scene([pod("Failed", reason="Evicted", message=words)], status=FAILED))
    assert not isinstance(caught.value, FatalError)


@pytest.mark.parametrize(("grace", "made"), [(0, 2), (600, 1)])
def test_a_job_whose_pod_outstays_its_grace_is_made_again(watch, monkeypatch, grace, made):
    monkeypatch.setattr(diagnosis, "BRIEF_SECONDS", 0)
    ending = {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}
    scene = Scene([pod("Running", ending, conditions=DISRUPTED)])
    assert (watch(scene), scene.made) == (OUTCOME, made)


@pytest.mark.parametrize(
    ("warning", "waiting", "words"),
    [
        ("FailedMount", "ContainerCreating", "cannot be mounted"),
        ("FailedCreatePodSandBox", "ContainerCreating", "node cannot start"),
        ("Failed", "ImagePullBackOff", "cannot be pulled"),
    ],
)
def test_a_warning_stops_the_run_unless_a_pull_has_begun_since(watch, warning, waiting, words):
    container = {"name": "trainer", "state": {"waiting": {"reason": waiting}}}
    pods, pulling = [pod("Pending", containerStatuses=[container])], event("Normal", "Pulling", 1)
    with pytest.raises(FatalError, match=words):
        watch(Scene(pods, [pulling, event("Warning", warning, 2)]))
    assert watch(Scene(pods, [event("Warning", warning, 1), pulling])) == OUTCOME
