"""A Harbor task's docker-compose.yaml: `main` is the task's container; the rest are sidecars."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from pydantic import Field, field_validator

from massloop.domain.documents import Document
from massloop.domain.environment import MAIN, HealthCheck, Sidecar, host_variable
from massloop.errors import InputError
from massloop.project.binding import bind
from massloop.project.nodes import Node, read_yaml
from massloop.project.sources import Build
from massloop.project.task_toml import IMAGE, USER
from massloop.project.text import quoted

FILE = "docker-compose.yaml"
MAX_SERVICES = 10
# `expose` asks for nothing here, where the containers reach all of each other's ports.
_SHARED_KEYS = ("build", "image", "environment", "command", "depends_on", "expose")
_SIDECAR_KEYS = (*_SHARED_KEYS, "entrypoint", "healthcheck", "user", "working_dir")
_HEALTH_KEYS = (
    "test",
    "interval",
    "timeout",
    "retries",
    "start_period",
    "start_interval",
    "disable",
)
_IDLE = ("sleep infinity", "tail -f /dev/null")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3_600}
_DURATION = r"(\d{1,9}(?:\.\d+)?)(us|ms|s|m|h)"


@dataclass(frozen=True)
class Compose:
    image: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    sidecars: tuple[Sidecar, ...] = ()
    builds: Mapping[str, Build] = field(default_factory=dict)


class _Plain(Document):
    image: str | None = Field(None, pattern=IMAGE)
    user: str | None = Field(None, pattern=USER)
    working_dir: str | None = Field(None, pattern="^/")


class _Health(Document):
    interval: float = 30
    timeout: float = 30
    start_period: float = 0
    retries: int = Field(3, ge=0, le=1_000_000)
    disable: bool = False

    @field_validator("interval", "timeout", "start_period", mode="before")
    @classmethod
    def _in_seconds(cls, text: object) -> float:
        if not (isinstance(text, str) and re.fullmatch(f"(?:{_DURATION})+", text)):
            raise ValueError("it must be a time with its unit, such as 5s or 1m30s")
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, text))


def read_compose(path: Path) -> Compose:
    root = read_yaml(path)
    listed = _keys(root, ("services", "version", "name")).get("services") or Node({}, root.place)
    services = _keys(listed)
    if len(services) > MAX_SERVICES:
        raise InputError(f"{listed.place}: a task can have {MAX_SERVICES} services; remove some")
    needs = {name: list(_needs(node, services)) for name, node in services.items()}
    try:
        order = [name for name in TopologicalSorter(needs).static_order() if name != MAIN]
    except CycleError as error:
        cycle = ", ".join(error.args[1])
        raise InputError(f"{listed.place}: `depends_on` goes round in a circle: {cycle}") from None
    main = services.get(MAIN) or Node({}, listed.place)
    given = _keys(main, _SHARED_KEYS)
    if (command := _words(given.get("command"))) and not " ".join(command).endswith(_IDLE):
        raise _unsupported(given["command"], "`command` for main")
    if "build" in given and _build(given["build"], path.parent) != Build.of(path.parent.resolve()):
        raise _unsupported(given["build"], "`build` for main, other than environment/Dockerfile")
    sidecars = tuple(_sidecar(name, services[name]) for name in order)
    built = ((name, services[name].get("build")) for name in order)
    return Compose(
        image=_plain(main).image,
        variables=dict(_variables(given.get("environment"))),
        sidecars=sidecars,
        builds={name: _build(node, path.parent) for name, node in built if node},
    )


def _sidecar(name: str, node: Node) -> Sidecar:
    given, plain = _keys(node, _SIDECAR_KEYS), _plain(node)
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
        raise InputError(f"{node.place}: {quoted(name)} cannot be a host's name; rename it")
    if not (plain.image or "build" in given):
        raise InputError(f"{node.place}: the service {name} needs an `image` or a `build`")
    entrypoint = _words(given.get("entrypoint"))
    if "entrypoint" in given and not any(entrypoint[:1]):
        raise _unsupported(given["entrypoint"], "`entrypoint` with no program")
    return Sidecar(
        name=name,
        image=None if "build" in given else plain.image,
        entrypoint=entrypoint,
        command=_words(given.get("command")),
        variables=dict(_variables(given.get("environment"))),
        user=plain.user,
        workdir=plain.working_dir,
        health=_health(given["healthcheck"]) if "healthcheck" in given else None,
    )


def _plain(node: Node) -> _Plain:
    return bind(_part(node, _Plain.model_fields), _Plain)


def _health(node: Node) -> HealthCheck:
    """It is tried more often than it asks, and for as long."""
    test = _keys(node, _HEALTH_KEYS).get("test")
    given = bind(_part(node, _Health.model_fields), _Health)
    if given.disable:
        return HealthCheck()
    words = ("CMD-SHELL", _text(test)) if test and isinstance(test.value, str) else _words(test)
    if words[:1] != ("NONE",) and (len(words) < 2 or words[0] not in ("CMD", "CMD-SHELL")):
        raise InputError(f"{node.place}: a healthcheck needs a `test`, as in [CMD, program]")
    return HealthCheck.of(words, given.interval, given.timeout, given.retries, given.start_period)


def _needs(service: Node, services: Collection[str]) -> Iterator[str]:
    node = _keys(service).get("depends_on")
    names = _words(node) if not (node and isinstance(node.value, dict)) else tuple(_keys(node))
    for name in names:
        assert node
        if name not in services and name != MAIN:
            raise InputError(
                f"{node.place}: `depends_on` names {quoted(name)}, which is no service"
            )
        condition = _keys(node.get(name) or Node({}, ""), ("condition",)).get("condition")
        if condition and _text(condition) not in ("service_started", "service_healthy"):
            raise _unsupported(condition, f"condition {quoted(_text(condition))}")
        yield name


def _build(node: Node, folder: Path) -> Build:
    given = (
        {"context": node} if isinstance(node.value, str) else _keys(node, ("context", "dockerfile"))
    )
    named = given.get("context")
    context = folder / (_text(named) if named and named.value != "${CONTEXT_DIR}" else ".")
    dockerfile = context / (_text(given["dockerfile"]) if "dockerfile" in given else "Dockerfile")
    for path in (context, dockerfile):
        # Beside environment/ are the tests and the solution, and further out the user's own files.
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{node.place}: `build` leads out of {folder}; keep its files inside")
    if not (context.is_dir() and dockerfile.is_file()):
        raise InputError(f"{node.place}: `build` needs {dockerfile}, which is missing")
    return Build(context.resolve(), dockerfile.resolve())


def _variables(node: Node | None) -> Iterator[tuple[str, str]]:
    if node and isinstance(node.value, list):
        parts = ((_text(one, raw=True).partition("="), one.place) for one in node.value)
        given = {name: Node(text if sign else None, place) for (name, sign, text), place in parts}
    else:
        given = _keys(node) if node else {}
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
            raise InputError(f"{value.place}: {quoted(name)} cannot be a variable's name")
        if value.value is None:
            yield name, f"${{{name}}}"
        else:
            yield name, text if host_variable(text := _text(value, raw=True)) else _text(value)


def _words(node: Node | None) -> tuple[str, ...]:
    if node is None or node.value is None:
        return ()
    if isinstance(node.value, list):
        return tuple(map(_text, node.value))
    try:
        return tuple(shlex.split(_text(node)))
    except ValueError:
        raise InputError(f"{node.place}: a quote is not closed") from None


def _text(node: Node, *, raw: bool = False) -> str:
    if not isinstance(node.value, str):
        raise InputError(f"{node.place}: this must be text; put quotes round it")
    if raw:
        return node.value
    if re.search(r"\$[{A-Za-z_]", node.value.replace("$$", "")):
        raise _unsupported(node, "${NAME}, other than as the whole value of a variable")
    return node.value.replace("$$", "$")


def _keys(node: Node, known: Collection[str] | None = None) -> dict[str, Node]:
    if not isinstance(node.value, dict | None):
        raise InputError(f"{node.place}: this must be a mapping of keys to values")
    for key, child in (node.value or {}).items():
        if known is not None and key not in known and not key.startswith("x-"):
            raise _unsupported(child, f"`{key}`")
    return node.value or {}


def _part(node: Node, keys: Collection[str]) -> Node:
    return Node({key: child for key, child in _keys(node).items() if key in keys}, node.place)


def _unsupported(node: Node, what: str) -> InputError:
    return InputError(
        f"{node.place}: massloop does not provide Compose's {what}; remove it, or the task"
    )
