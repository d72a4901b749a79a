# mypy: ignore-errors
"""What vLLM imports, in its own environment: adapters from the artifact store, and turns on GPUs.

Its folder goes on vLLM's PYTHONPATH. `fetch_adapters` does the fetching.
"""

import asyncio
import hmac
import json
import os
import re
import signal
import subprocess
import threading

from massloop_gpus import LOOK_SECONDS, TRAINING, GpuLocks, visible_gpus, wait_for_memory
from starlette.responses import JSONResponse
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.lora.resolver import LoRAResolver, LoRAResolverRegistry

SWEEP_SECONDS = 5
DRAIN_SECONDS = 20
"""For calls in hand when a training asks. Past 30 s of silence, a caller would suspect a stall."""
OPEN_ROUTES = ("/health", "/metrics")
_NAME = re.compile("massloop-[0-9a-f]{16}")

logger = init_logger("vllm.massloop")


class Resolver(LoRAResolver):
    """vLLM asks it, after checking the caller's key, for a model that it does not have."""

    def __init__(self):
        self.folders = {}
        self._fetcher = None
        self._turn = threading.Lock()

    async def resolve_lora(self, base_model_name, lora_name):
        if not _NAME.fullmatch(lora_name) or not (folder := (await self.ask(lora_name))["folder"]):
            return None
        self.folders[lora_name] = folder
        # vLLM replaces the id.
        return LoRARequest(lora_name=lora_name, lora_int_id=1, lora_path=folder)

    async def ask(self, line):
        # In a thread, so that a caller who hangs up leaves no answer behind for the next.
        answer = await asyncio.to_thread(self._exchange, line)
        if answer["problem"]:
            # vLLM answers 500 and 400 for these.
            raise (OSError if answer["outage"] else ValueError)(answer["problem"])
        return answer

    def _exchange(self, line):
        with self._turn:
            if self._fetcher is None or self._fetcher.poll() is not None:
                command = json.loads(os.environ["MASSLOOP_FETCHER"])
                pipe = subprocess.PIPE
                self._fetcher = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            print(line, file=self._fetcher.stdin, flush=True)
            if answer := self._fetcher.stdout.readline():
                return json.loads(answer)
            raise OSError(f"massloop's fetch_adapters ended with status {self._fetcher.wait()}")


resolver = Resolver()
LoRAResolverRegistry.register_resolver("massloop", resolver)


def _lacks_key(scope):
    """vLLM asks for its key under /v1, but not on /invocations or /adapters, which do the same."""
    key = os.environ.get("VLLM_API_KEY")
    if not key or scope["path"] in OPEN_ROUTES or scope["path"].startswith("/v1/"):
        return False
    shown = dict(scope["headers"]).get(b"authorization", b"")
    return not hmac.compare_digest(shown, f"Bearer {key}".encode())


class Sleeper:
    """Puts vLLM to sleep while a training wants its GPUs, and turns calls away until it wakes.

    It drives the engine from inside, since vLLM's own routes for this come only with its
    development mode. Level 1 keeps the weights, adapters included, in the machine's memory.
    """

    def __init__(self, uuids):
        self._locks = GpuLocks(uuids)
        self._open = True
        self._calls = 0
        self._cut = asyncio.Event()

    async def run(self, engine):
        try:
            awake = self._locks.take_for_serving()
            while True:
                while awake and not self._locks.wanted():  # noqa: ASYNC110
                    await asyncio.sleep(LOOK_SECONDS)
                await self._sleep_through_training(engine)
                awake = True
        except Exception:
            # It would answer its health checks, and nothing else, for good.
            logger.exception("Cannot take turns on the GPU, and so stopping")
            os.kill(os.getpid(), signal.SIGTERM)

    async def _sleep_through_training(self, engine):
        self._open = False
        cutting = asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._cut.set)
        while self._calls:  # noqa: ASYNC110
            await asyncio.sleep(LOOK_SECONDS / 10)
        cutting.cancel()
        await engine.sleep(1)
        left = await asyncio.to_thread(visible_gpus)
        self._locks.release()
        logger.info("Asleep, since a training wants the GPU")
        while not self._locks.take_for_serving():  # noqa: ASYNC110
            await asyncio.sleep(LOOK_SECONDS)
        await asyncio.to_thread(wait_for_memory, left)
        await engine.wake_up()
        logger.info("Awake, since the training has ended")
        self._cut.clear()
        self._open = True

    async def serve(self, app, scope, receive, send):
        """A call that outlasts the drain looks hung up to vLLM, and its caller is told to retry."""
        if scope.get("method") != "POST" or scope["path"] == "/v1/unload_lora_adapter":
            await app(scope, receive, send)
            return
        begun = False

        async def receive_until_cut():
            message, cut = asyncio.ensure_future(receive()), asyncio.ensure_future(self._cut.wait())
            try:
                await asyncio.wait([message, cut], return_when=asyncio.FIRST_COMPLETED)
                return message.result() if message.done() else {"type": "http.disconnect"}
            finally:
                message.cancel(), cut.cancel()

        async def send_unless_cut(message):
            nonlocal begun
            if begun := begun or not self._cut.is_set():
                await send(message)

        if self._open:
            self._calls += 1
            try:
                await app(scope, receive_until_cut, send_unless_cut)
            finally:
                self._calls -= 1
        if not begun:
            error = {"message": f"Try again later: {TRAINING}", "type": "training", "code": 503}
            await JSONResponse({"error": error}, 503, {"Retry-After": "2"})(scope, receive, send)


class Middleware:
    """Guards the routes that vLLM leaves open, and drops withdrawn adapters, told to or not."""

    def __init__(self, app):
        self._app = app
        self._tasks = []
        uuids = os.environ.get("MASSLOOP_GPUS", "").split()
        self._sleeper = Sleeper(uuids) if uuids else None

    async def __call__(self, scope, receive, send):
        if not self._tasks:  # The first scope is the server's own start.
            state = scope["app"].state
            self._tasks.append(asyncio.create_task(self._sweep(state.openai_serving_models)))
            if self._sleeper:
                self._tasks.append(asyncio.create_task(self._sleeper.run(state.engine_client)))
        if scope["type"] == "http" and _lacks_key(scope):
            await JSONResponse({"error": "Unauthorized"}, 401)(scope, receive, send)
        elif self._sleeper:
            await self._sleeper.serve(self._app, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _sweep(self, models):
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            try:
                if fetched := dict(resolver.folders):
                    for name in fetched.keys() - (await resolver.ask(""))["published"]:
                        loaded = models.lora_requests.get(name)
                        if loaded and loaded.lora_path == fetched[name]:
                            del models.lora_requests[name]
                            logger.info("Dropped the withdrawn adapter %s", name)
            except (OSError, ValueError) as error:
                logger.warning("Cannot look for withdrawn adapters: %s", error)
