"""The executor's end of one run of `worker`."""

import asyncio
import json
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from massloop.adapters.tools.channel import kill_family
from massloop.adapters.tools.port import FAILED
from massloop.domain.documents import JsonObject
from massloop.domain.schemas import Schema
from massloop.domain.tools import MAX_OWN_TOOLS, OwnTool, ToolSettings

START_SECONDS = 60.0
"""Or a call's own limit, if that is longer."""
IDLE_SECONDS = 300.0
_MAX_LINE_BYTES = 16 << 20
_SCHEMA = TypeAdapter[JsonObject](Schema)


class StartError(Exception):
    """Why a tool cannot be used."""


class Reply(BaseModel):
    id: int = 0
    text: str = ""
    broken: bool = False
    tools: str = ""
    problem: str = ""


class Process:
    def __init__(self, entry: ToolSettings, environment: dict[str, str], secrets: list[str]):
        self._entry, self._loop = entry, asyncio.get_running_loop()
        self._numbers = count(1)
        self._waiting: dict[int, asyncio.Future[Reply]] = {0: self._loop.create_future()}
        self._first = self._waiting[0]
        self._idling: asyncio.TimerHandle | None = None
        self._input: asyncio.StreamWriter | None = None
        self._tools: tuple[OwnTool, ...] = ()
        self.users = 0
        self.retired = False
        """Whether it takes no more calls. It is stopped when those in hand have ended."""
        self.running = asyncio.create_task(self._run(environment, secrets))

    def __enter__(self) -> "Process":
        self.users += 1
        if self._idling:
            self._idling.cancel()
        return self

    def __exit__(self, *_: object) -> None:
        self.users -= 1
        if not self.users:
            self._idling = self._loop.call_later(0 if self.retired else IDLE_SECONDS, self.stop)

    def stop(self) -> None:
        self.retired = True
        if not self.running.cancelling():
            self.running.cancel()

    async def tools(self) -> tuple[OwnTool, ...]:
        """Once it has started. Raises StartError."""
        if not self._tools:
            seconds = max(START_SECONDS, self._entry.timeout_seconds)
            try:
                if not (await asyncio.wait([self._first], timeout=seconds))[0]:
                    raise ValueError(f"it did not start within {seconds:.0f} s")
                self._tools = _offered(self._entry, self._first.result())
            except ValueError as error:
                self.retired = True
                raise StartError(str(error)) from None
        return self._tools

    async def call(self, name: str, arguments: JsonObject, limit: int, seconds: float) -> Reply:
        if self._input is None:
            return Reply(text=f"{FAILED}the tool's process has ended", broken=True)
        number = next(self._numbers)
        self._waiting[number] = self._loop.create_future()
        reply = self._waiting[number]
        call = {"name": name, "arguments": arguments, "limit": limit, "seconds": seconds}
        self._send({"id": number, **call})
        try:
            await asyncio.wait([reply], timeout=seconds)
        finally:
            # One that is stuck may answer no later call either.
            self.retired |= not reply.done() or reply.result().broken
            del self._waiting[number]
        if reply.done():
            return reply.result()
        return Reply(text=f"{FAILED}the tool did not answer within {round(seconds, 1):g} s")

    def _send(self, message: object) -> None:
        assert self._input
        self._input.write(json.dumps(message).encode() + b"\n")

    async def _run(self, environment: dict[str, str], secrets: list[str]) -> None:
        entry, child, why = self._entry, None, "was stopped"
        try:
            child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-PB", "-m", "massloop.adapters.tools.worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                # A server that is only connected to needs none of the folder.
                cwd=Path("/") if entry.mcp and entry.mcp.url else entry.folder,
                env=environment,
                start_new_session=True,
                limit=_MAX_LINE_BYTES,
            )
            assert child.stdout
            self._input = child.stdin
            self._send({**entry.model_dump(include={"python", "mcp"}), "secrets": secrets})
            why = "crashed"
            async for line in child.stdout:
                reply = Reply.model_validate(json.loads(line))
                if (waiting := self._waiting.get(reply.id)) and not waiting.done():
                    waiting.set_result(reply)
        except (OSError, ValueError) as error:
            why = f"could not be started: {error}" if child is None else "gave no usable reply"
        finally:
            self.retired, self._input = True, None
            words = f"the tool's process {why}"
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_result(Reply(text=FAILED + words, problem=words, broken=True))
            if child and child.stdin:
                kill_family(child.pid)
                child.stdin.close()
                with suppress(TimeoutError):
                    await asyncio.wait_for(child.wait(), 1)


def _offered(entry: ToolSettings, reply: Reply) -> tuple[OwnTool, ...]:
    """Those that `entry` chooses. Raises ValueError."""
    if reply.problem:
        raise ValueError(reply.problem)
    listed = json.loads(reply.tools)
    names, only = [tool["name"] for tool in listed], [n.replace(".", "_") for n in entry.only]
    if unknown := [name for name in only if name not in names]:
        raise ValueError(f"`only` names {unknown[0]}, but its tools are {', '.join(names)}")
    chosen = [tool for tool in listed if not only or tool["name"] in only]
    if not chosen:
        raise ValueError("it offers no tool")
    if len(chosen) > MAX_OWN_TOOLS:
        raise ValueError(f"it has over {MAX_OWN_TOOLS} tools; choose some with `only: [NAME]`")
    return entry.permitted([checked(tool) for tool in chosen])


def checked(tool: JsonObject) -> OwnTool:
    """Raises ValueError."""
    try:
        parameters = _tidied(_SCHEMA.validate_python(tool["parameters"]))
        return OwnTool.model_validate({**tool, "parameters": parameters})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["loc"] == ("name",):
            cause = "its name must be 1 to 64 ASCII letters, digits, _ or -"
        raise ValueError(f"{tool['name']} cannot be given to a model: {cause}") from None


def _tidied(schema: JsonValue) -> JsonValue:
    """Without the titles that only repeat a name, and the `allOf` that a described $ref leaves."""
    if isinstance(schema, list):
        return [_tidied(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    match schema:
        case {"allOf": [dict(target), dict(words)]} if len(schema) == 1 and words.keys() <= {
            *("title", "description", "default")
        }:
            return _tidied(target | words)
    tidied = {key: part for key, part in schema.items() if key != "title"}
    for key, part in tidied.items():
        if key == "properties" and isinstance(part, dict):
            tidied[key] = {name: _tidied(each) for name, each in part.items()}
        elif key in ("items", "prefixItems", "anyOf", "oneOf", "additionalProperties"):
            tidied[key] = _tidied(part)
    return tidied
