"""`python -m massloop_trainer.pod JOB`: what a training Job's pod runs.

It needs the artifact store and nothing else. It exits 0 when it has left an outcome, and also when
no trainer wants one any more.
"""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.gpus.allocation import NODES
from massloop.adapters.home import Home
from massloop.errors import FatalError, MassloopError, OutageError
from massloop_trainer.local import carry_out, patiently, take_part
from massloop_trainer.request import NAMESPACE, Failure, Mailbox, Report, TrainingRequest
from massloop_trainer.spec import Peers

ADDRESS = "MASSLOOP_TRAINING_ADDRESS"
"""The pod's own, where its Job has several."""
TERMINATED = 128 + signal.SIGTERM
LEASE_SECONDS = 600.0
LOOK_SECONDS = 10.0
MEET_SECONDS = 1.0
MAX_STARTS = 10


async def request_in(mailbox: Mailbox) -> TrainingRequest:
    if request := await asyncio.to_thread(mailbox.request):
        return request
    raise FatalError(
        "the Job's pod finds no request in its artifact store. "
        "Give it the same MASSLOOP_ARTIFACTS as the trainer."
    )


async def train(mailbox: Mailbox, artifacts: ArtifactStore, scratch: Path, nodes: int) -> None:
    request, notes = await request_in(mailbox), await asyncio.to_thread(mailbox.notes)
    if notes.outcome:
        return

    async def note(**changes: object) -> None:
        nonlocal notes
        notes = notes.model_copy(update=changes)
        await patiently()(asyncio.to_thread, mailbox.put_notes, notes)

    async def on_report(report: Report) -> None:
        print(report.to_json(), flush=True)
        starts = 1 if report.checkpoint else notes.starts
        await note(reports=(*notes.reports, report), starts=starts)

    saved = [report.checkpoint for report in notes.reports if report.checkpoint]
    peers = None
    if nodes == 1:
        request = request.model_copy(update={"checkpoints": (*request.checkpoints, *saved)})
    else:  # All go on from the request's checkpoint, as their Job is made again if one is lost.
        peers = Peers(nodes=nodes, node=0, host=os.environ[ADDRESS])
        await patiently()(asyncio.to_thread, mailbox.put_peers, peers)
    await note(reports=notes.reports_up_to(saved[-1] if saved else None), starts=notes.starts + 1)
    try:
        if notes.starts > MAX_STARTS:
            raise FatalError(
                f"training was evicted {MAX_STARTS} times with no checkpoint between. Give its Job "
                "a higher priority or steadier nodes, or as much memory and disk as it uses."
            )
        await note(outcome=await carry_out(request, artifacts, scratch, on_report, peers))
    except MassloopError as error:
        await note(failure=_failure(error))
        raise


async def follow(mailbox: Mailbox, artifacts: ArtifactStore, scratch: Path, node: int) -> None:
    """What each pod but the first does."""
    request = await request_in(mailbox)
    peers: Peers | None
    while not (peers := await patiently()(asyncio.to_thread, mailbox.peers)):  # noqa: ASYNC110
        await asyncio.sleep(MEET_SECONDS)
    try:
        await take_part(request, artifacts, scratch, peers.model_copy(update={"node": node}))
    except MassloopError as error:
        failure = _failure(error)
        # Those that have only lost a peer must not write over its cause.
        if failure.fatal or not await asyncio.to_thread(mailbox.peer_failure):
            await patiently()(asyncio.to_thread, mailbox.put_peer_failure, failure)
        raise


def _failure(error: MassloopError) -> Failure:
    return Failure(cause=str(error), fatal=type(error) not in (MassloopError, OutageError))


async def unwanted(mailbox: Mailbox) -> None:
    """Returns when the lease has ended, or stood still. No two clocks are compared."""
    last, since = None, time.monotonic()
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        try:
            lease = await asyncio.to_thread(mailbox.lease)
        except OutageError:
            last = None  # The trainer may not reach the store either.
            continue
        if lease is None or (lease == last and time.monotonic() - since > LEASE_SECONDS):
            return
        if lease != last:
            last, since = lease, time.monotonic()


async def run(mailbox: Mailbox, artifacts: ArtifactStore, scratch: Path, nodes: int) -> None:
    node = int(os.environ["JOB_COMPLETION_INDEX"]) if nodes > 1 else 0
    training = asyncio.create_task(
        follow(mailbox, artifacts, scratch, node)
        if node
        else train(mailbox, artifacts, scratch, nodes)
    )
    lapse = asyncio.create_task(unwanted(mailbox))
    await asyncio.wait((training, lapse), return_when=asyncio.FIRST_COMPLETED)
    if not training.done():
        print("stopping, since no trainer wants this training now", file=sys.stderr)
    for task in (training, lapse):
        task.cancel()
    for task in (training, lapse):
        with suppress(asyncio.CancelledError):
            await task


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        sys.exit("usage: python -m massloop_trainer.pod JOB")
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(TERMINATED))
    try:
        home, nodes = Home.at(), int(os.environ.get(NODES, 1))
        mailbox = Mailbox(home.key_values(NAMESPACE), arguments[0].rpartition("-")[2])
        with TemporaryDirectory(dir=home.folder(), ignore_cleanup_errors=True) as scratch:
            asyncio.run(run(mailbox, home.artifacts(), Path(scratch), nodes))
    except MassloopError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
