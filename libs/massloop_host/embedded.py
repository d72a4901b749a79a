"""The services of an embedded run, in a child process that ends when the client does.

A process of their own keeps PyTorch out of the caller's.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from massloop.adapters.home import Home
from massloop.adapters.rpc.dialing import Dialer
from massloop.errors import FatalError, OutageError

_SHUTDOWN_SECONDS = 20


@contextmanager
def embedded_services(home: Home) -> Iterator[tuple[str, Dialer]]:
    """Their address, and how to call it."""
    home = replace(home, keys=None)  # MASSLOOP_KEYS is for a server.
    token, log = home.token(), home.folder() / "services.log"
    with log.open("ab") as errors:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "massloop_host.embedded_child"],
            env=os.environ | home.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            # Ctrl-C goes to the client alone, which pauses the run before it lets the services go.
            start_new_session=True,
        )
    assert child.stdin is not None
    assert child.stdout is not None
    try:
        word, _, rest = child.stdout.readline().strip().partition(" ")
        if word != "listening":
            raise FatalError(rest or f"the services did not start; see {log}")
        yield rest, Dialer(token)
    except OutageError:
        if (status := child.poll()) is None:
            raise
        cause = "were killed, perhaps for lack of memory" if status < 0 else "failed"
        raise FatalError(f"the services {cause}; see {log}") from None
    finally:
        child.stdin.close()
        child.stdout.close()
        try:
            child.wait(_SHUTDOWN_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
