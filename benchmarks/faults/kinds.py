"""The kinds of fault. Each function returns when what it broke is whole again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random

from benchmarks.faults import forgeries
from benchmarks.faults.deployment import EXECUTORS, WORKERS, frozen

GIVEN_UP_SECONDS = 26
"""A controller gives a replica up after four questions, of six seconds each."""
MOST_DEATHS = 4
"""Of one piece of work. At the fifth it is skipped, rightly: it looks as if it kills them."""
MODEL_USERS = ("executor", "evaluator", "optimizer")


@dataclass(frozen=True)
class Kind:
    name: str
    act: Callable
    targets: tuple[str, ...]
    """It takes one of these, which no other fault may touch until it is over."""


@dataclass
class Fault:
    kind: Kind
    random: Random
    target: str = ""
    held: tuple = ()
    """The attempts that it struck."""
    overlapped: bool = False
    """Whether another was under way when it began."""
    forged: list = field(default_factory=list)
    """What it wrote to the topic, as each message's key and value."""

    def seconds(self, usual, long):
        """One in five outlasts the patience of the client that meets it."""
        return self.random.uniform(*(long if self.random.random() < 0.2 else usual))


def exposed(deployment, target, sight):
    """The attempts in hand that a fault of this target would strike."""
    if target in WORKERS:
        replica = deployment.processes[target].replica
        own = tuple(held for held in sight.in_hand if held.replica == replica)
        return own if all(held.deaths < MOST_DEATHS for held in own) else ()
    if target == "model":
        return tuple(held for held in sight.in_hand if held.service in MODEL_USERS)
    return sight.in_hand


def kill(fault, deployment, observer, long=(5, 8)):
    process = deployment.processes[fault.target]
    process.kill()
    deployment.wait(fault.seconds((0, 2), long))
    process.start()


def second_controller(fault, deployment, observer):
    process = deployment.processes[fault.target]
    process.start()
    deployment.wait(fault.random.uniform(8, 20))
    process.kill()


def freeze_briefly(fault, deployment, observer):
    with frozen(deployment.processes[fault.target]):
        deployment.wait(fault.random.uniform(1, 10))


def freeze_until_given_up(fault, deployment, observer):
    with frozen(deployment.processes[fault.target]):
        deployment.wait(GIVEN_UP_SECONDS)
        while exposed(deployment, fault.target, observer.sight):
            deployment.wait(0.1)
        deployment.wait(fault.random.uniform(0, 2))


def restart_broker(fault, deployment, observer):
    deployment.restart_broker(fault.seconds((0, 5), (21, 25)))


def take_s3_away(fault, deployment, observer):
    """It hangs for a moment first, so that requests are cut off and not just refused."""
    with frozen(deployment.s3.process):
        time.sleep(fault.random.uniform(0, 1.5))
        deployment.s3.stop()
    deployment.wait(fault.seconds((0, 4), (11, 15)))
    deployment.s3.start()


def forge(make, fault, deployment, observer):
    held = fault.random.choice(fault.held)
    messages = make(fault.random, held, list(observer.accepted[held.mandate]), deployment.keys)
    fault.forged += [(key, value) for key, value, _ in messages]
    forgeries.send(deployment, messages)


KINDS = (
    Kind("SIGKILL the controller", kill, ("controller",)),
    Kind("SIGKILL an executor", kill, EXECUTORS),
    *(Kind(f"SIGKILL the {name}", kill, (name,)) for name in WORKERS if name not in EXECUTORS),
    Kind("A second controller", second_controller, ("controller-2",)),
    Kind("Freeze an executor briefly", freeze_briefly, EXECUTORS),
    Kind("Freeze one until it is given up", freeze_until_given_up, EXECUTORS),
    Kind("Restart the broker", restart_broker, ("broker",)),
    Kind("Take S3 away", take_s3_away, ("s3",)),
    Kind("Take the model server away", partial(kill, long=(46, 50)), ("model",)),
    Kind("Rubbish", partial(forge, forgeries.rubbish), ("broker",)),
    Kind("Events under a wrong key", partial(forge, forgeries.wrong_key), ("broker",)),
    Kind("A service's key in a wrong role", partial(forge, forgeries.wrong_role), ("broker",)),
    Kind("Replayed records", partial(forge, forgeries.replayed), ("broker",)),
    Kind("Altered records", partial(forge, forgeries.altered), ("broker",)),
)


def drawn(seed, count):
    """Shuffled packs that hold each kind once."""
    random, kinds = Random(seed), []
    while len(kinds) < count:
        kinds += random.sample(KINDS, len(KINDS))
    return [Fault(kind, Random(random.getrandbits(64))) for kind in kinds[:count]]
