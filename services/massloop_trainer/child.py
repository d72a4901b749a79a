"""Runs the training entry point as a child process that never outlives its caller."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from massloop.errors import FatalError, MassloopError
from massloop_trainer.failures import MEMORY_ADVICE
from massloop_trainer.spec import Failed, Line, Progress, Spec, Trained

# With -P, a file in the user's folder cannot stand in for a module.
COMMAND = (sys.executable, "-P", "-m", "massloop_trainer.entry")
TORCHRUN = (sys.executable, "-P", "-m", "torch.distributed.run")
ENVIRONMENT = {
    # Threads that spin as they wait make a step several times slower when the cores are shared.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Handing freed activations back to the kernel, and faulting them in again, costs a third.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 31),
    # Small blocks that glibc caches keep freed tensors from joining, which costs a tenth of memory.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
# Processes on one machine meet through files, so nothing listens beyond loopback.
PARALLEL_ENVIRONMENT = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
LOOPBACK_ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
TAIL_BYTES = 1_000
TAIL_LINES = 5


async def run_child(
    spec: Spec, spec_file: Path, on_progress: Callable[[Progress], Awaitable[None]]
) -> Trained | None:
    """Of several machines, only the first has a result."""
    environment = ENVIRONMENT | (PARALLEL_ENVIRONMENT if spec.world > 1 else {})
    environment |= LOOPBACK_ENVIRONMENT if spec.world > 1 and not spec.peers else {}
    text = spec.model_copy(update={"ends_with_stdin": True}).to_json()
    await asyncio.to_thread(spec_file.write_text, text)
    # A session of its own keeps Ctrl-C from reaching it before the run has been paused.
    child = await asyncio.create_subprocess_exec(
        *_launcher(spec, spec_file),
        *COMMAND,
        spec_file,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        start_new_session=True,
        env=environment | os.environ,
    )
    assert child.stdin is not None
    assert child.stdout is not None
    assert child.stderr is not None
    tail = asyncio.create_task(_last_lines(child.stderr))
    lines: TypeAdapter[Line] = TypeAdapter(Line)
    failed = None
    try:
        async for raw in child.stdout:
            if not raw.endswith(b"\n"):
                break  # It died as it wrote.
            match line := lines.validate_json(raw):
                case Progress():
                    await on_progress(line)
                case Trained():
                    return line  # Its files are closed, and PyTorch takes seconds to shut down.
                case Failed():
                    failed = failed or line
        if await child.wait() == 0 and spec.peers and spec.peers.node:
            return None
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        child.stdin.close()  # Which ends torchrun's workers.
        await child.stdout.read()
        status = await child.wait()
        output = await tail
    raise _error(failed, status, f"\nIts last output:\n{output}" if output else "")


def _launcher(spec: Spec, spec_file: Path) -> list[str]:
    if spec.world == 1:
        return []
    return [
        *TORCHRUN,
        f"--nproc-per-node={spec.processes}",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={spec_file.with_suffix('.meeting')}",
        "--local-addr=127.0.0.1",
        "--no-python",
    ]


async def _last_lines(stream: asyncio.StreamReader) -> str:
    tail = b""
    while chunk := await stream.read(1 << 16):
        tail = (tail + chunk)[-TAIL_BYTES:]
    return "\n".join(tail.decode(errors="replace").strip().splitlines()[-TAIL_LINES:])


def _error(failed: Failed | None, status: int, output: str) -> MassloopError:
    if failed:
        return FatalError(failed.cause + output)
    # torchrun exits with 1 whatever ended a worker, and names the signal in its last lines.
    if status == -signal.SIGKILL or "(SIGKILL) received" in output:
        return FatalError(
            f"training was killed, most likely for lack of memory. {MEMORY_ADVICE}{output}"
        )
    return MassloopError(f"training ended with status {status} and no adapter.{output}")
