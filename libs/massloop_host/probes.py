"""The HTTP port of --metrics: Prometheus's page, and the kubelet's probes."""

import asyncio
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import disable_created_metrics, make_wsgi_app

from massloop.adapters.rpc.transport import split
from massloop.errors import FatalError

STUCK_SECONDS = 120
"""A store or a log that is down does not stop the event loop, and no restart would help it."""


@dataclass
class Vitals:
    state: str = "starting"
    """Then ready, and then draining."""
    beat: float = field(default_factory=time.monotonic)

    def pulse(self) -> None:
        self.beat = time.monotonic()
        asyncio.get_running_loop().call_later(1, self.pulse)


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds."""


@contextmanager
def probes(address: str, vitals: Vitals) -> Iterator[None]:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    (host, port), metrics = split(address), make_wsgi_app()

    class Server(ThreadingMixIn, WSGIServer):
        daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            """As WSGIServer's, without its reverse lookup of the address, which can hang."""
            TCPServer.server_bind(self)
            self.server_name, self.server_port = host, port
            self.setup_environ()

        def handle_error(self, request: object, client_address: object) -> None:
            """A caller that went quiet or hung up."""

    def answer(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        match request["PATH_INFO"]:
            case "/metrics":
                return metrics(request, respond)  # type: ignore[no-any-return]
            case "/healthz":
                alive = time.monotonic() < vitals.beat + STUCK_SECONDS
                status, text = _status(alive), "alive" if alive else "stuck"
            case "/readyz":
                status, text = _status(vitals.state == "ready"), vitals.state
            case _:
                status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]

    try:
        server = Server((host, port), _Handler)
    except OSError as error:
        raise FatalError(f"--metrics: cannot listen on {address}: {error.strerror}") from None
    server.set_app(answer)
    vitals.pulse()
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()


def _status(well: bool) -> str:
    return "200 OK" if well else "503 Service Unavailable"
