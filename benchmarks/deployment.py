"""Real `massloop serve` processes on loopback, and a scripted model server for them."""

import asyncio
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from massloop import Client
from massloop.adapters.rpc.transport import allow_open_files
from massloop.errors import InputError
from tests.support.project import Cli

MODEL = "scripted"
CONTEXT_TOKENS = 131_072


@contextmanager
def model_server(script):
    """Gives its URL. `script(request)` gives a message, its tokens, and the seconds that it takes.

    It is uvicorn, as vLLM's is, so connections stay open between calls.
    """

    async def chat(request):
        body = await request.json()
        # After 30 s of silence a service asks for a sign of life, with no seed.
        message, tokens, seconds = script(body) if "seed" in body else ({"content": "Hi"}, 1, 0)
        await asyncio.sleep(seconds)
        choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": tokens}
        return JSONResponse({"model": MODEL, "choices": [choice], "usage": usage})

    async def models(request):
        return JSONResponse({"data": [{"id": MODEL, "max_model_len": CONTEXT_TOKENS}]})

    routes = [Route("/v1/chat/completions", chat, methods=["POST"]), Route("/v1/models", models)]
    config = uvicorn.Config(
        Starlette(routes=routes), lifespan="off", log_level="critical", backlog=4_096
    )
    server = uvicorn.Server(config)
    allow_open_files()
    # asyncio turns Nagle's algorithm off only for a socket that names its protocol.
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen(config.backlog)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


class Deployment(ExitStack):
    """A process for each of `workers`, given as the words after `serve`; then the controller's."""

    def __init__(self, folder, workers, controller="controller", **environment):
        super().__init__()
        self.home, self.processes = folder / ".massloop", []
        self._cli, self._workers, self._controller = Cli(folder, **environment), workers, controller

    def __enter__(self):
        with ExitStack() as started:
            replicas = [f"--replica={self._serve(started, words)}" for words in self._workers]
            address = self._serve(started, " ".join([self._controller, *replicas]))
            self.client = Client(self.home, address)
            self.push(started.pop_all())
        return self

    def _serve(self, stack, words):
        served = stack.enter_context(self._cli.serving(*words.split()))
        threading.Thread(target=sys.stderr.writelines, args=[served.stderr], daemon=True).start()
        self.processes.append((words.partition(" --")[0], psutil.Process(served.pid)))
        return served.address

    def cpu_seconds(self):
        """Of each process so far, by its services."""
        return {name: sum(process.cpu_times()[:2]) for name, process in self.processes}

    def run(self, config, overrides, until):
        """Start a run, and cancel it once `until(status)` holds."""
        status = self.client.run(config, overrides, detach=True)
        while not until(status):
            if status.stop_reason:
                sys.exit(f"the run stopped early: {status.stop_reason}. {status.detail}")
            time.sleep(5)
            status = self.client.status(status.run)
        with suppress(InputError):  # It may have ended by itself.
            self.client.cancel(status.run)
        return status
