"""The program that calls a user's score function, in the sandbox: a line of JSON in, and one out.

It is copied there and run by `sandbox.python`, so it imports only the standard library. Its
arguments are MODULE:FUNCTION, their folder, and the seconds that importing them may take.
"""

from __future__ import annotations

import faulthandler
import importlib
import inspect
import json
import math
import os
import reprlib
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

REQUESTS, REPLIES = "requests", "replies"
"""Named pipes in the working folder."""
MAX_TEXT_CHARS = 8_000
_ROUNDING = 1e-6
_BY_NAME = ("expected", "input", "row")
_FORMS = "return a number from 0 to 1, a bool, or (number, feedback)"


class MisuseError(Exception):
    """The function does not take or give what a score function must."""


class Columns(dict[str, object]):
    """A row, whose headings are found in any letter case, as the config's are."""

    def __missing__(self, name: str) -> object:
        for heading, cell in self.items():
            if heading.casefold().split() == str(name).casefold().split():
                return cell
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return self.get(str(name), self) is not self

    def get(self, name: str, default: object = None) -> object:
        try:
            return self[name]
        except KeyError:
            return default


def main(python: str, folder: str, seconds: str) -> None:
    with Path(REQUESTS).open("rb") as requests, Path(REPLIES).open("wb") as replies:
        # Prints over many calls would pass the limit on output, which is kept for the last words.
        last_words, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        faulthandler.enable(last_words)
        os.chdir(folder)
        sys.path.insert(0, folder)
        function = None
        for line in requests:
            call = json.loads(line)
            try:
                if function is None:
                    faulthandler.dump_traceback_later(float(seconds), file=last_words, exit=True)
                    function = _load(python)
                # Unlike a signal, this also ends a function that hangs outside Python.
                faulthandler.dump_traceback_later(call["seconds"], file=last_words, exit=True)
                reply = _read(_call(function, call))
            except MisuseError as error:
                reply = {"error": str(error)}
            except BaseException as error:
                reply = {"error": _traceback(error, folder), "raised": function is not None}
            faulthandler.cancel_dump_traceback_later()
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()


def _load(python: str) -> Callable[..., object]:
    module, _, name = python.partition(":")
    # A user's module may have the name of one that this program has imported.
    sys.modules.pop(module.partition(".")[0], None)
    function: Callable[..., object] = getattr(importlib.import_module(module), name)
    if not callable(function):
        raise MisuseError(f"{name} is not a function")
    return function


def _call(function: Callable[..., object], call: dict[str, Any]) -> object:
    """`expected`, `input` and `row` go by name. Others get the answer and then the expected one."""
    signature = inspect.signature(function)
    bound, parameters = signature.bind_partial(), signature.parameters
    in_order = [call["answer"], *([] if "expected" in parameters else [call["expected"]])]
    for name, parameter in parameters.items():
        if name == "row" and call["row"] is None:
            raise MisuseError(
                "it takes `row`, and this task has none. Columns are kept only from a list that "
                "`tasks.from` names, and only if the function took `row` when the run began"
            )
        if name in _BY_NAME:
            bound.arguments[name] = Columns(call[name]) if name == "row" else call[name]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            bound.arguments[name], in_order = tuple(in_order), []
        elif in_order and (parameter.kind < parameter.KEYWORD_ONLY or name == "answer"):
            bound.arguments[name] = in_order.pop(0)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            raise MisuseError(
                f"it takes `{name}`, which it cannot be given. It gets the answer and the expected "
                "answer, and `input` and `row` if it has parameters of those names"
            )
    bound.apply_defaults()
    result = function(*bound.args, **bound.kwargs)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def _read(result: object) -> dict[str, object]:
    value: Any = result
    feedback = None
    if isinstance(result, Mapping) and "score" in result:
        value, feedback = result["score"], result.get("feedback")
    elif hasattr(result, "score"):
        value, feedback = result.score, getattr(result, "feedback", None)
    elif isinstance(result, (tuple, list)) and len(result) == 2:
        value, feedback = result
    try:
        score = float(value) if hasattr(value, "__float__") and value != str(value) else math.nan
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    if not math.isfinite(score) or not (feedback is None or isinstance(feedback, str)):
        raise MisuseError(f"it returned {reprlib.repr(result)}; {_FORMS}")
    if not -_ROUNDING <= score <= 1 + _ROUNDING:
        raise MisuseError(f"it returned {score:g}; scale it so that 0 is the worst and 1 the best")
    score = 1.0 if score >= 1 - _ROUNDING else max(score, 0.0)
    return {"score": score, "feedback": (feedback or "")[:MAX_TEXT_CHARS]}


def _traceback(error: BaseException, folder: str) -> str:
    """From the user's first frame on, with their files named as in their own folder."""
    frames = error.__traceback__
    while frames and not frames.tb_frame.f_code.co_filename.startswith(folder):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    parts = (part[: MAX_TEXT_CHARS // 16].rstrip() for part in lines)
    return "\n".join(parts).replace(f'File "{folder}/', 'File "')[-MAX_TEXT_CHARS:]


if __name__ == "__main__":
    main(*sys.argv[1:])
