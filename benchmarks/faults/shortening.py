"""The last fault: a broker that is killed, and comes back without writes that it acknowledged.

noida-db loses those since it last saved, which may be none. So its older files are put back.
"""

import shutil
import time
from contextlib import suppress

from benchmarks.faults import Finding
from massloop.audit.saved_checkpoints import read_saved
from massloop.errors import FatalError, OutageError

EVENTS = 20
LOST = "has lost records"
PATIENCE_SECONDS = 120


def shortened_log_is_noticed(deployment, operator):
    broker, controller = deployment.broker, deployment.processes["controller"]
    earlier = broker.data.with_name("earlier")
    deployment.restart_broker(0, copy_to=earlier)  # What the trial has written so far stays.
    status = _soon("a run to start", operator.start_run)
    checkpoints = deployment.checkpoints()

    def signed():
        return read_saved(checkpoints, status.mandate).events >= status.events + EVENTS

    _soon("a checkpoint", signed)
    broker.process.kill()
    broker.process.wait()
    shutil.rmtree(broker.data)
    earlier.rename(broker.data)
    broker.start()

    def noticed():
        try:
            return LOST in operator.client.status(status.run).detail
        except FatalError as error:
            return LOST in str(error)

    _soon("status to say that the log has lost records", noticed)
    controller.kill()
    if "A damaged log" not in (said := controller.try_to_start()):
        raise Finding(f"a controller did not refuse the shortened log: {said or 'it serves'}")


def _soon(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OutageError):
            if found := condition():
                return found
        time.sleep(0.2)
    raise Finding(f"waited {PATIENCE_SECONDS} s for {what}")
