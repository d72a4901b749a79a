"""A Python function as a tool. This runs in `worker`, and makes one call at a time."""

import asyncio
import faulthandler
import importlib
import inspect
import re
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from massloop.adapters.tools.channel import Channel, Message, UnfitError, in_words
from massloop.adapters.tools.port import FAILED
from massloop.domain.tools import SECRET_NAME

_ACTION = re.compile(
    r"(approve|buy|cancel|charge|create|delete|deploy|drop|insert|notify|pay|place|publish"
    r"|refund|remove|reset|save|send|set|submit|transfer|update|upload|write)(_|[A-Z]|$)"
)
_MAX_ITEMS = 10_000
_GRACE_SECONDS = 10


def serve(channel: Channel) -> None:
    name = channel.asked["python"].partition(":")[2]
    function = _load(channel.asked["python"])
    arguments = _arguments_of(function, name)
    channel.offer([_described(function, name, arguments)])
    # One loop for all calls, since a module may keep a client that is bound to it.
    with asyncio.Runner() as runner:
        while call := channel.calls.get():
            # For a call that hangs outside Python, when the executor is not there to end it.
            faulthandler.dump_traceback_later(call["seconds"] + _GRACE_SECONDS, exit=True)
            try:
                result = function(**_validated(arguments, call["arguments"]))
                text = _as_text(runner.run(result) if inspect.iscoroutine(result) else result)
            except BaseException as error:
                text = FAILED + in_words(error)
            faulthandler.cancel_dump_traceback_later()
            channel.reply(call, text)


def _load(python: str) -> Callable[..., Any]:
    module, _, name = python.partition(":")
    folder = Path.cwd()
    sys.path.insert(0, str(folder))
    # A user's module may have the name of one that this program has imported.
    sys.modules.pop(module.partition(".")[0], None)
    try:
        function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
        place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        raise UnfitError(f"importing it failed{place}: {in_words(error)}") from None
    if not inspect.isroutine(inspect.unwrap(function)):
        raise UnfitError(f"{name} is a {type(function).__name__}; name a plain function")
    return function


def _arguments_of(function: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    """It turns a model's JSON into the function's keyword arguments."""
    signature = inspect.signature(function)
    for each in signature.parameters.values():
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise UnfitError(f"{name} takes `{each}`, and a model gives only arguments by name")
        if each.annotation is each.empty:
            raise UnfitError(
                f"{name}'s parameter {each.name} has no type; give one, as in `{each.name}: str`"
            )

    def gather(**arguments: object) -> dict[str, object]:
        return arguments

    try:
        gather.__annotations__ = typing.get_type_hints(function, include_extras=True)
        gather.__annotations__.pop("return", None)
        gather.__signature__ = signature.replace(return_annotation=signature.empty)  # type: ignore[attr-defined]
        adapter = TypeAdapter[Any](typing.cast(Any, gather))
        adapter.json_schema()
    except (NameError, PydanticUserError) as error:
        cause = re.split(r"\. |\n", str(error))[0]
        raise UnfitError(f"{name} has a parameter that JSON cannot give: {cause}") from None
    return adapter


def _described(function: Callable[..., Any], name: str, arguments: TypeAdapter[Any]) -> Message:
    text = docstring_parser.parse(inspect.getdoc(function) or "")
    returns = text.returns.description if text.returns else None
    returns = returns and f"Returns: {returns}"
    description = "\n".join(filter(None, ((text.description or "").strip(), returns)))
    if not description:
        raise UnfitError(f"{name} has no docstring, from which a model learns what it is for")
    schema = arguments.json_schema()
    words = {parameter.arg_name: parameter.description for parameter in text.params}
    for key, part in schema["properties"].items():
        if words.get(key):
            part.setdefault("description", words[key])
        if SECRET_NAME.search(key):
            part.pop("default", None)
    acts = bool(_ACTION.match(name))
    return {"name": name, "description": description, "parameters": schema, "side_effects": acts}


def _validated(arguments: TypeAdapter[Any], given: Message) -> Any:
    try:
        return arguments.validate_json(to_json(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise UnfitError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _as_text(result: object) -> str:
    if isinstance(result, Iterator):
        result = list(islice(result, _MAX_ITEMS))
    try:
        if isinstance(result, bytes):
            return result.decode()
        return result if isinstance(result, str) else to_json(result, fallback=_plain).decode()
    except ValueError:
        kind = type(result).__name__
        raise UnfitError(f"the tool's result, of type {kind}, is neither text nor JSON") from None


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's.
        return value.tolist()
    if (text := str(value)) == object.__repr__(value):
        raise ValueError
    return text
