"""A service's own log, on standard error: text, or a JSON object a line."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from pythonjsonlogger.json import JsonFormatter

from massloop.errors import InputError
from massloop.v1.work_pb2 import Assignment

_LEVELS = ("debug", "info", "warning", "error")
_subject: ContextVar[Mapping[str, str | int]] = ContextVar("subject", default=MappingProxyType({}))


@contextmanager
def about(work: Assignment) -> Iterator[None]:
    """Whatever is logged in here, or in a task or thread started here, names this work."""
    ids: dict[str, str | int] = {
        "mandate": work.mandate,
        "run": work.run,
        "work": work.work.id,
        "attempt": work.attempt,
    }
    token = _subject.set({key: value for key, value in ids.items() if value})
    try:
        yield
    finally:
        _subject.reset(token)


def log_to_stderr() -> None:
    """As MASSLOOP_LOG_FORMAT and MASSLOOP_LOG_LEVEL say. Libraries log only from warning up."""
    form = os.environ.get("MASSLOOP_LOG_FORMAT") or "text"
    level = (os.environ.get("MASSLOOP_LOG_LEVEL") or "warning").lower()
    if form not in ("text", "json"):
        raise InputError(f"MASSLOOP_LOG_FORMAT is {form!r}; set it to text or json")
    if level not in _LEVELS:
        raise InputError(f"MASSLOOP_LOG_LEVEL is {level!r}; set it to one of {', '.join(_LEVELS)}")
    handler = logging.StreamHandler()
    handler.addFilter(_is_wanted)
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)


def announce(text: str) -> None:
    """A line that is written at any level, and bare unless the log is JSON."""
    if os.environ.get("MASSLOOP_LOG_FORMAT") == "json":
        text = _Json().format(logging.LogRecord("massloop", logging.INFO, "", 0, text, None, None))
    print(text, file=sys.stderr, flush=True)


def _is_wanted(record: logging.LogRecord) -> bool:
    """A library's debug lines can hold a request's headers and prompts."""
    return record.levelno >= logging.WARNING or record.name.startswith("massloop")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = _subject.get()
        subject = "".join(f" {key}={ids[key]}" for key in ("run", "work") if key in ids)
        time = self.formatTime(record)
        return f"{time} {record.levelname} {record.name}{subject}: {record.message}"


class _Json(JsonFormatter):
    def __init__(self) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
        super().__init__(["levelname", "name", "message"], rename_fields=names, timestamp="time")

    def format(self, record: logging.LogRecord) -> str:
        record.__dict__.update(_subject.get())
        return super().format(record)
