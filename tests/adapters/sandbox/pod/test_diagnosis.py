"""Whose fault it is when a pod does not start, or goes."""

import pytest

from massloop.adapters.cluster.objects import Object
from massloop.adapters.sandbox.pod.diagnosis import delay, ending
from massloop.adapters.sandbox.pod.template import Order
from massloop.errors import HostError, ImageError, OutageError

PLACED = {"type": "PodScheduled", "status": "True"}
PREEMPTED = {"type": "DisruptionTarget", "status": "True", "message": "preempted"}
UNPULLED = {"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}}
NO_SHELL = {"terminated": {"exitCode": 1, "message": "it has no /bin/sh"}}
KILLED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}


def pod(phase="Pending", name="task", state=None, conditions=(PLACED,), **status):
    key = "containerStatuses" if name == "task" else "initContainerStatuses"
    status |= {
        "phase": phase,
        "conditions": conditions,
        key: [{"name": name, "state": state or {}}],
    }
    return Object.model_validate({"metadata": {}, "status": status})


@pytest.mark.parametrize(
    ("found", "image", "error", "words"),
    [
        (pod(name="prepare", state=UNPULLED), "own:1", ImageError, "own:1 .*manifest unknown"),
        (pod("Failed", "prepare", NO_SHELL), "own:1", ImageError, "has no /bin/sh"),
        (pod(name="entrypoint", state={"running": {}}), "own:1", ImageError, "does not end"),
        (pod(name="kit", state=UNPULLED), "own:1", OutageError, "own image"),
        (pod(name="prepare", state=UNPULLED), None, OutageError, "own image"),
        (pod("Failed", "prepare", KILLED, (PLACED, PREEMPTED)), "own:1", OutageError, "preempted"),
        (pod("Failed", message="Pod was rejected: no room"), "own:1", OutageError, "no room"),
        (pod(), "own:1", OutageError, "has not started"),
        (None, "own:1", OutageError, "deleted"),
    ],
)
def test_only_a_tasks_own_image_is_the_tasks_error(found, image, error, words):
    with pytest.raises(error, match=words):
        raise delay(found, Order(image)).error


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (pod("Failed", state=KILLED), "memory"),
        (pod("Failed", reason="Evicted", message="exceeds its local storage"), "workspace"),
        (pod("Failed", state=KILLED, conditions=(PREEMPTED,), reason="Evicted"), OutageError),
        (pod("Failed", reason="DeadlineExceeded"), OutageError),
        (pod("Failed", state=NO_SHELL), HostError),
        (pod("Running"), None),
    ],
)
def test_only_a_pods_own_limits_give_a_result(found, expected):
    assert expected in (ending(found), type(ending(found)))
