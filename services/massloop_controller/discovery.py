"""From each --replica to the addresses that it stands for now."""

import asyncio
import logging
import socket
from concurrent.futures import Future, ThreadPoolExecutor

from massloop.adapters.rpc.dialing import Dialer
from massloop.adapters.rpc.transport import split
from massloop.errors import InputError

LOOKUP_SECONDS = 5

_NO_ADDRESS = (socket.EAI_NONAME, socket.EAI_NODATA)

logger = logging.getLogger(__name__)


class Name:
    """dns:HOST:PORT. Each address of the host is a replica, as in a headless Service."""

    def __init__(self, target: str, dialer: Dialer) -> None:
        self.addresses: frozenset[str] = frozenset()
        self.problem = ""
        self._host, self._port = split(target.removeprefix("dns:"))
        self._dialer = dialer
        # Of its own, so that neither a slow resolver nor a slow store holds up the other.
        self._thread = ThreadPoolExecutor(1)
        self._lookup: Future[frozenset[str]] | None = None

    async def resolve(self) -> None:
        """A resolver that fails leaves the last answer standing."""
        if self._lookup is None or self._lookup.done():
            self._lookup = self._thread.submit(self._look_up)
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                self.addresses = await asyncio.shield(asyncio.wrap_future(self._lookup))
            problem = "" if self.addresses else f"the name {self._host} has no address"
        except (OSError, UnicodeError, InputError) as error:
            problem = f"cannot use the name {self._host}: {str(error) or 'no answer'}"
        if problem and problem != self.problem:
            logger.warning("%s", problem)
        self.problem = problem

    def _look_up(self) -> frozenset[str]:
        try:
            found = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if error.errno not in _NO_ADDRESS:
                raise
            return frozenset()
        hosts = (str(place[0]) for *_, place in found)
        return frozenset(
            self._dialer.checked(
                f"[{host}]:{self._port}" if ":" in host else f"{host}:{self._port}"
            )
            for host in hosts
        )

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
