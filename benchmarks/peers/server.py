"""The one model that every system calls: python -m benchmarks.peers.server FOLDER

It speaks OpenAI's chat completions on loopback, over the embedded engine. /ACCOUNT/v1 bills each
call's prompt and output to ACCOUNT, which /ACCOUNT reads and clears. FOLDER keeps the bills and
every reply, so a request that was made before is billed again but not computed again.
"""

import argparse
import asyncio
import json
import sqlite3
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request as Call
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.peers.tasks import MODEL, PORT
from benchmarks.rig import claim
from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import ContextOverflowError, Model, Reply, Request
from massloop.domain.conversation import Message
from massloop.domain.documents import JsonObject, derive_seed, digest_of
from massloop.domain.settings import ModelSettings

CACHE_TOKENS = 64_000
"""Room for the shared prefixes of all the searches that run at once: about 3 GB."""
STEP_TOKENS = 128
"""Short passes, in which a long proposal advances beside the other searches' prompts."""
CALLS_IN_ENGINE = 24
GROUP_QUERIES = 3
"""Few calls share a prefix here, and those that attend together pay for each other's tokens."""

_TABLES = """
pragma journal_mode = wal;
pragma synchronous = normal;
create table if not exists replies (key text primary key, completion text);
create table if not exists bills (account text, key text, tokens integer);
create index if not exists by_account on bills (account, key);
"""


def request_of(body: JsonObject) -> Request:
    form = body.get("response_format") or {}
    schemas = {"json_schema": form.get("json_schema", {}).get("schema"), "json_object": {}}
    schema = schemas.get(form.get("type"))
    return Request(
        messages=tuple(Message(role=m["role"], content=m["content"]) for m in body["messages"]),
        max_tokens=body.get("max_tokens") or body["max_completion_tokens"],
        seed=body.get("seed", 0) if body.get("temperature", 1) else 0,
        schema=None if schema is None else {"type": "object", **schema},
        top_logprobs=body.get("top_logprobs", 0),
        temperature=float(body.get("temperature", 1)),
        choices=tuple(body.get("structured_outputs", {}).get("choice", ())),
    )


def key_of(request: Request) -> str:
    return digest_of(json.dumps(vars(request), default=Message.to_json).encode())


def completion_of(reply: Reply) -> JsonObject:
    scored = [
        {
            "token": token.text,
            "logprob": token.logprob,
            "top_logprobs": [{"token": t, "logprob": p} for t, p in token.alternatives.items()],
        }
        for token in reply.tokens
    ]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": reply.message.content},
        "finish_reason": reply.finish,
        "logprobs": {"content": scored} if scored else None,
    }
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    head = {"id": "chat", "object": "chat.completion", "created": 0, "model": reply.model}
    return {**head, "choices": [choice], "usage": usage}


class Turns:
    """The account with the fewest calls in the engine goes next, so none waits behind a batch."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._inside: Counter[str] = Counter()
        self._waiting: list[tuple[str, asyncio.Event]] = []

    @asynccontextmanager
    async def taken(self, account: str) -> AsyncIterator[None]:
        admitted = asyncio.Event()
        self._waiting.append((account, admitted))
        self._admit()
        await admitted.wait()
        try:
            yield
        finally:
            self._inside[account] -= 1
            self._admit()

    def _admit(self) -> None:
        if self._waiting and self._inside.total() < self._places:
            account, admitted = min(self._waiting, key=lambda each: self._inside[each[0]])
            self._waiting.remove((account, admitted))
            self._inside[account] += 1
            admitted.set()


@dataclass
class Meter:
    model: Model
    database: sqlite3.Connection
    _running: dict[str, asyncio.Task[str]] = field(default_factory=dict)
    _turns: Turns = field(default_factory=lambda: Turns(CALLS_IN_ENGINE))

    def __post_init__(self) -> None:
        self.database.executescript(_TABLES)

    async def chat(self, account: str, body: JsonObject) -> JsonObject:
        request = request_of(body)
        asked = key_of(request)
        if request.temperature and "seed" not in body:
            # Asking again draws again, and a search that starts over meets the same draws.
            query = "select count(*) from bills where account = ? and key = ?"
            (before,) = self.database.execute(query, (account, asked)).fetchone()
            request = replace(request, seed=derive_seed(account, asked, before))
        completion = json.loads(await self._completion(account, request))
        bill = (account, asked, completion["usage"]["total_tokens"])
        self.database.execute("insert into bills values (?, ?, ?)", bill)
        return completion

    def spent(self, account: str) -> int:
        query = "select total(tokens) from bills where account = ?"
        return int(self.database.execute(query, (account,)).fetchone()[0])

    def clear(self, account: str) -> None:
        self.database.execute("delete from bills where account = ?", (account,))

    async def _completion(self, account: str, request: Request) -> str:
        key = key_of(request)
        query = "select completion from replies where key = ?"
        if found := self.database.execute(query, (key,)).fetchone():
            return found[0]
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._compute(account, key, request))
        return await asyncio.shield(self._running[key])

    async def _compute(self, account: str, key: str, request: Request) -> str:
        try:
            async with self._turns.taken(account):
                completion = json.dumps(completion_of(await self.model.chat(request)))
        finally:
            del self._running[key]
        self.database.execute("insert into replies values (?, ?)", (key, completion))
        return completion


def application(meter: Meter, name: str) -> Starlette:
    async def chat(call: Call) -> JSONResponse:
        try:
            return JSONResponse(await meter.chat(call.path_params["account"], await call.json()))
        except ContextOverflowError as error:
            message = f"This model's maximum context length is exceeded: {error}"
            return JSONResponse({"error": {"message": message}}, 400)

    async def models(_: Call) -> JSONResponse:
        context = await meter.model.context_tokens()
        return JSONResponse({"data": [{"id": name, "max_model_len": context}]})

    async def bill(call: Call) -> JSONResponse:
        if call.method == "DELETE":
            meter.clear(call.path_params["account"])
        return JSONResponse(meter.spent(call.path_params["account"]))

    return Starlette(
        routes=[
            Route("/{account}/v1/chat/completions", chat, methods=["POST"]),
            Route("/{account}/v1/models", models),
            Route("/{account}", bill, methods=["GET", "DELETE"]),
        ]
    )


def serve(folder: Path, port: int, model: str, threads: int) -> None:
    import torch

    from massloop.adapters.models.embedded import attention, network

    torch.set_num_threads(threads)
    network.CACHE_TOKENS["cpu"] = CACHE_TOKENS
    network.STEP_TOKENS["cpu"] = STEP_TOKENS
    attention.GROUP_QUERIES = GROUP_QUERIES
    claim(folder, model=model)
    pool = ModelPool(ObjectArtifacts.in_folder(folder / "artifacts"), folder)
    database = sqlite3.connect(folder / "server.sqlite", isolation_level=None)
    meter = Meter(pool.open(ModelSettings(name=model)), database)
    options = {"log_level": "warning", "timeout_keep_alive": 600, "timeout_graceful_shutdown": 1}
    uvicorn.run(application(meter, model), host="127.0.0.1", port=port, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--port", type=int, default=PORT)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--threads", type=int, default=1, help="PyTorch's")
    serve(**vars(parser.parse_args()))
