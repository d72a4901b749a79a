"""A worker's end of its pipes: lines of JSON in, and out.

It reads what to load, and answers with its tools. Then each call gets one reply, with its id.
Nothing leaves before its secrets are blanked out, and the worker ends when its input does.
"""

import json
import os
import queue
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import psutil

from massloop.domain.documents import clip, encodable

Message = dict[str, Any]
BLANK = "[secret]"
_PROBLEM_CHARS = 600
_STRUCTURE = ("name", "type", "required", "$ref")


class UnfitError(Exception):
    """What is wrong with a tool, in words for its author."""


class Channel:
    """Standard input and output, taken away from the user's code, which may print or prompt."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(nowhere, descriptor)
        self.calls = queue.SimpleQueue[Message]()
        threading.Thread(target=self._listen, daemon=True).start()
        self.asked = self.calls.get()

    def offer(self, tools: Sequence[Message]) -> None:
        self._send({"tools": json.dumps(self._blanked_in(list(tools)))})

    def refuse(self, problem: str) -> None:
        self._send({"problem": clip(self._blanked(problem), _PROBLEM_CHARS)})

    def reply(self, call: Message, text: str, *, broken: bool = False) -> None:
        """`broken` says that this process can serve no further call."""
        text = clip(self._blanked(text), call["limit"])
        self._send({"id": call["id"], "text": encodable(text), "broken": broken})

    def _blanked(self, text: str) -> str:
        for secret in self.asked["secrets"]:
            text = text.replace(secret, BLANK)
        return text

    def _blanked_in(self, value: object) -> object:
        """Not in a schema's own words, which a weak password may be one of."""
        if isinstance(value, dict):
            return {
                key: part
                if key in _STRUCTURE and not isinstance(part, dict)
                else self._blanked_in(part)
                for key, part in value.items()
            }
        if isinstance(value, list):
            return [self._blanked_in(part) for part in value]
        return self._blanked(value) if isinstance(value, str) else value

    def _send(self, message: Message) -> None:
        self._output.write(json.dumps(message).encode() + b"\n")
        self._output.flush()

    def _listen(self) -> None:
        for line in self._input:
            self.calls.put(json.loads(line))
        end()


def in_words(error: BaseException) -> str:
    """Never a line of source, which may hold a credential."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, UnfitError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def kill_family(leader: int) -> None:
    """The SDK starts a server in a session of its own, so the group alone would not do."""
    with suppress(psutil.Error):
        for child in psutil.Process(leader).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def end() -> NoReturn:
    kill_family(os.getpid())
    os._exit(1)
