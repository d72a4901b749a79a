# mypy: ignore-errors
"""What vLLM imports, in its own environment, to get adapters from the artifact store.

It is alone in its folder, which goes on vLLM's PYTHONPATH. `fetch_adapters`
does the work.
"""

import asyncio
import hmac
import json
import os
import re
import subprocess
import threading

from starlette.responses import JSONResponse
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.lora.resolver import LoRAResolver, LoRAResolverRegistry

SWEEP_SECONDS = 5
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


class Middleware:
    """Guards the routes that vLLM leaves open, and drops withdrawn adapters, told to or not."""

    def __init__(self, app):
        self._app = app
        self._task = None

    async def __call__(self, scope, receive, send):
        if self._task is None and scope["type"] == "http":
            self._task = asyncio.create_task(self._sweep(scope["app"].state.openai_serving_models))
        refused = scope["type"] == "http" and _lacks_key(scope)
        app = JSONResponse({"error": "Unauthorized"}, 401) if refused else self._app
        await app(scope, receive, send)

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
