"""Running one command under a supervisor, from the side of the service."""

import asyncio
import importlib.util
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from massloop.adapters.sandbox.port import Exit
from massloop.adapters.sandbox.supervisor.plan import STARTED, Plan
from massloop.errors import FatalError, OutageError

T = TypeVar("T")

_BOOT = (
    "import sys; sys.path += sys.argv[2:]; from supervisor.main import main; main(int(sys.argv[1]))"
)


async def launch(plan: Plan, descriptors: Sequence[int]) -> Exit:
    psutil = importlib.util.find_spec("psutil")
    if not psutil or not psutil.origin:
        raise FatalError("the sandbox needs psutil, which is missing; install massloop again")
    supervisor = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", "-c", _BOOT, str(os.getpid())),
        *(Path(__file__).parent, Path(psutil.origin).parents[1]),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env={name: os.environ[name] for name in os.environ.keys() & {"LD_LIBRARY_PATH"}},
        pass_fds=descriptors,
        start_new_session=True,  # What kills our process group must leave it to clean up.
    )
    assert supervisor.stdin
    assert supervisor.stdout
    try:
        supervisor.stdin.write(json.dumps(plan).encode() + b"\n")
        answer = await supervisor.stdout.read()
    except asyncio.CancelledError:
        # The end of its input would do, unless a forked copy of this process holds that open.
        with suppress(ProcessLookupError):
            if supervisor.returncode is None:
                os.kill(supervisor.pid, signal.SIGTERM)
        raise
    finally:
        supervisor.stdin.close()
        status = await uninterrupted(asyncio.ensure_future(_end(supervisor)))
    if status == 1:
        cause = answer.decode(errors="replace").strip().rpartition("\n")[2]
        raise FatalError(f"the sandbox's supervisor failed: {cause}. Run `massloop check`.")
    if status:
        raise OutageError("the sandbox's supervisor was killed before its command ended")
    return _exit(answer)


async def _end(supervisor: asyncio.subprocess.Process) -> int:
    assert supervisor.stdout
    await supervisor.stdout.read()  # It cannot end while it has more to write.
    return await supervisor.wait()


def _exit(answer: bytes) -> Exit:
    header, _, printed = answer.partition(b"\n")
    status, limit = json.loads(header)
    complaint, started, output = printed.partition(STARTED)
    if not started and not limit:
        raise FatalError(
            f"the sandbox could not start: {complaint.decode(errors='replace').strip()}. "
            "Mend that, or choose another sandbox.kind."
        )
    return Exit(status or (1 if limit else 0), output.decode(errors="replace"), limit)


async def uninterrupted(future: "asyncio.Future[T]") -> T:
    """Wait to the end. A cancellation that comes meanwhile is raised then."""
    cancelled = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        future.exception()  # Or asyncio would log it as never retrieved.
        raise cancelled
    return future.result()
