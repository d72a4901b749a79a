"""Whether a model can be used, and what it lacks, found out before a run starts."""

import asyncio
import json
from dataclasses import dataclass, replace

from massloop.adapters.models.embedded.engine import embedded_context
from massloop.adapters.models.files import read_model_files
from massloop.adapters.models.port import BaseNotServedError, Reply, Request
from massloop.adapters.models.server.connection import Connection, RefusedError, Wait
from massloop.adapters.models.server.endpoint import Endpoint
from massloop.adapters.models.server.replicas import Replicas
from massloop.domain.conversation import Message, Tool
from massloop.domain.documents import JsonObject
from massloop.domain.schemas import violation
from massloop.domain.settings import ModelSettings
from massloop.errors import FatalError, InputError, OutageError

PROBE_SECONDS = 30
DEEP_PROBE_SECONDS = 300

_SCHEMA: JsonObject = {
    "type": "object",
    "properties": {"colour": {"type": "string", "enum": ["teal", "ochre"]}},
    "required": ["colour"],
}
_ASK = Request((Message(role="user", content="Pick a colour."),), max_tokens=1_024, seed=0)

_NO_TOOLS = (
    "The server did not call a tool when told to. Text tasks need none, but other episodes "
    "act only through tools and will fail; for vLLM, use `massloop serve model`."
)
_NO_SCHEMAS = (
    "The server does not hold a reply to a JSON Schema, so more verdicts and proposals will be "
    "invalid, and each of those is paid for."
)
_NO_LOGPROBS = (
    "The server gives no log-probabilities, so a verdict counts as a bare choice, and an adapter "
    "cannot be shown to have an effect."
)
_NO_TOKEN_IDS = (
    "The server gives no token ids, so training tokenizes each reply again, which may not give "
    "the tokens that were sampled."
)


@dataclass(frozen=True)
class Findings:
    context_tokens: int
    warnings: tuple[str, ...] = ()
    """For each feature that is missing, a sentence on what that costs."""


async def probe(settings: ModelSettings, *, training: bool, deep: bool = False) -> Findings:
    """Raises InputError for a model that cannot be used, and OutageError for one out of reach.

    `deep` tries a server's features, in three calls. The embedded engine has them all.
    """
    try:
        if not settings.url:
            return Findings(await asyncio.to_thread(embedded_context, settings))
        return await _probe_server(settings, training, deep)
    except FatalError as error:
        raise InputError(str(error)) from None


async def _probe_server(settings: ModelSettings, training: bool, deep: bool) -> Findings:
    replicas = Replicas(settings, impatient=True)
    seconds = DEEP_PROBE_SECONDS if deep else PROBE_SECONDS
    try:
        async with asyncio.timeout(seconds):
            endpoint, asked = await _one_of(replicas, settings)
            await _check_name(endpoint, asked)
            if training:
                await _check_adapters(endpoint.connection)
            warnings = await _try_features(endpoint, asked, training) if deep else ()
            findings = Findings(await endpoint.context_tokens(asked), warnings)
    except TimeoutError:
        raise OutageError(
            f"the model server {settings.url} did not answer in {seconds} s. Check its own log."
        ) from None
    finally:
        await replicas.close()
    if training:
        try:
            await asyncio.to_thread(read_model_files, settings.weights, settings.revision)
        except InputError as error:
            raise InputError(
                f"training needs the served model's files, but {str(error).rstrip('.')}. "
                "Set model.base to their hub name or folder, or set `training.enabled: false`."
            ) from None
    return findings


async def _one_of(replicas: Replicas, settings: ModelSettings) -> tuple[Endpoint, ModelSettings]:
    """A run that has merged may go on with no replica of the model that it began with."""
    try:
        return (await replicas.choose("")).endpoint, settings
    except BaseNotServedError:
        endpoint = (await replicas.choose(None)).endpoint
        endpoint.name = next(iter(await endpoint.served()))
        return endpoint, settings.model_copy(update={"name": endpoint.name})


async def _check_name(endpoint: Endpoint, settings: ModelSettings) -> None:
    served = await endpoint.served()
    if settings.name in served:
        return
    try:
        # A hosted API answers to aliases that it does not list.
        await endpoint.chat(replace(_ASK, max_tokens=16), settings, settings.name, Wait())
    except FatalError:
        if not served:
            raise
        names = ", ".join(sorted(served)[:20]) + (", ..." if len(served) > 20 else "")
        raise InputError(
            f"the model server {settings.url} does not serve {settings.name}. "
            f"Set model.name to one of: {names}"
        ) from None


async def _check_adapters(connection: Connection) -> None:
    try:
        await connection.request("/load_lora_adapter", {"lora_name": "", "lora_path": ""}, Wait())
    except RefusedError as error:
        if error.status in (400, 422):  # It has the route, and objects to the empty names.
            return
    except FatalError:
        pass  # A hosted API forbids routes that it does not have.
    raise InputError(
        f"the model server {connection.url} cannot load adapters, so it could not serve a trained "
        "generation. Start it with `massloop serve model`, or set `training.enabled: false`."
    )


async def _try_features(
    endpoint: Endpoint, settings: ModelSettings, training: bool
) -> tuple[str, ...]:
    async def attempt(request: Request) -> Reply | None:
        try:
            return await endpoint.chat(request, settings, settings.name, Wait())
        except RefusedError:
            return None

    ask = replace(_ASK, max_tokens=min(1_024, await endpoint.context_tokens(settings) // 2))
    tool = Tool(name="pick", description="Pick a colour.", parameters=_SCHEMA)
    called = await attempt(replace(ask, tools=(tool,)))
    shaped = await attempt(replace(ask, schema=_SCHEMA))
    scored = await attempt(replace(ask, max_tokens=16, top_logprobs=2))
    works = {
        _NO_TOOLS: called and called.message.tool_calls,
        _NO_SCHEMAS: shaped and _meets_schema(shaped.message.content),
        _NO_LOGPROBS: scored and scored.tokens,
        _NO_TOKEN_IDS: not training or (scored and scored.token_ids),
    }
    return tuple(warning for warning, found in works.items() if not found)


def _meets_schema(text: str) -> bool:
    try:
        return not violation(_SCHEMA, json.loads(text))
    except ValueError:
        return False
