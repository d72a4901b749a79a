"""The fold's state as JSON, by its type hints. The data names no class but a Protobuf message's.

An object that can be shared is written once, in a list, and after that as its number.
"""

import base64
import dataclasses
import json
import types
import typing
from collections import Counter, abc, defaultdict, deque
from functools import cache
from typing import Any, TypeVar

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message
from pydantic import BaseModel

T = TypeVar("T")

_PLAIN = (str, int, float, bool, types.NoneType)
_CONCRETE: dict[Any, type] = {abc.Mapping: dict, abc.Sequence: tuple, abc.Set: frozenset}


def encode(value: object) -> bytes:
    return json.dumps(_Encoder().write(value, type(value)), separators=(",", ":")).encode()


def decode(data: bytes, kind: type[T]) -> T:
    """Fields that hold functions are left for the caller to set."""
    return typing.cast(T, _Decoder().read(json.loads(data), kind))


@cache
def _shape(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """A hint's class, or UnionType, and its arguments."""
    while hasattr(hint, "__supertype__"):
        hint = hint.__supertype__
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Literal:
        return type(arguments[0]), ()
    if kind in (typing.Union, types.UnionType):
        # `A | B` and `B | A` are one key of the cache, and must number their arms alike.
        return types.UnionType, tuple(sorted(arguments, key=repr))
    return _CONCRETE.get(kind, kind), (*arguments, int) if kind is Counter else arguments


@cache
def _fields(kind: type) -> list[tuple[str, Any]]:
    hints = typing.get_type_hints(kind)
    named = [(field.name, hints[field.name]) for field in dataclasses.fields(kind)]
    return [(name, hint) for name, hint in named if _shape(hint)[0] is not abc.Callable]


def _item_hints(kind: type, arguments: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    if hasattr(kind, "_fields"):
        return tuple(typing.get_type_hints(kind).values())
    return arguments if kind is tuple and arguments[-1] is not ... else arguments[:1] * count


def _fits(value: object, kind: type) -> bool:
    return isinstance(value, kind) or (kind is float and isinstance(value, int))


class _Encoder:
    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}

    def write(self, value: Any, hint: Any) -> Any:
        kind, arguments = _shape(hint)
        if kind is types.UnionType:
            for number, arm in enumerate(arguments):
                if _fits(value, _shape(arm)[0]):
                    return [number, self.write(value, arm)]
        if not _fits(value, kind):
            raise TypeError(f"a {type(value).__name__} stands where the hint is {hint}")
        if kind in _PLAIN:
            return value
        if kind is bytes:
            return base64.b64encode(value).decode()
        if issubclass(kind, tuple | frozenset):
            return self._items(value, kind, arguments)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        self._numbers[id(value)] = len(self._numbers)
        return self._content(value, kind, arguments)

    def _content(self, value: Any, kind: type, arguments: tuple[Any, ...]) -> list[Any]:
        if issubclass(kind, Message):
            return [value.DESCRIPTOR.full_name, self.write(value.SerializeToString(), bytes)]
        if (own := type(value)) is not kind:
            raise TypeError(f"a {own.__name__} would come back as a {kind.__name__}")
        if issubclass(kind, BaseModel):
            return [json.dumps(value.model_dump(mode="json", exclude_unset=True))]
        if dataclasses.is_dataclass(kind):
            return [self.write(getattr(value, name), hint) for name, hint in _fields(kind)]
        if issubclass(kind, dict):
            keys, values = arguments
            return [[self.write(k, keys), self.write(v, values)] for k, v in value.items()]
        if kind in (list, set) or (kind is deque and value.maxlen is None):
            return self._items(value, kind, arguments)
        raise TypeError(f"a snapshot cannot hold a {kind.__name__}")

    def _items(self, value: Any, kind: type, arguments: tuple[Any, ...]) -> list[Any]:
        hints = _item_hints(kind, arguments, len(value))
        return [self.write(item, hint) for item, hint in zip(value, hints, strict=True)]


class _Decoder:
    def __init__(self) -> None:
        self._objects: list[Any] = []

    def read(self, data: Any, hint: Any) -> Any:
        kind, arguments = _shape(hint)
        if kind is types.UnionType:
            return self.read(data[1], arguments[data[0]])
        if kind in _PLAIN:
            return data
        if kind is bytes:
            return base64.b64decode(data)
        if issubclass(kind, tuple | frozenset):
            return getattr(kind, "_make", kind)(self._items(data, kind, arguments))
        if isinstance(data, int):
            return self._objects[data]
        # Numbered before it is filled, since what it holds may point back at it.
        self._objects.append(value := self._begun(data, kind, arguments))
        if dataclasses.is_dataclass(value):
            for (name, field_hint), item in zip(_fields(kind), data, strict=True):
                object.__setattr__(value, name, self.read(item, field_hint))
        elif isinstance(value, dict):
            for key, item in data:
                name = self.read(key, arguments[0])
                value[name] = self.read(item, arguments[1])
        elif isinstance(value, set):
            value.update(self._items(data, kind, arguments))
        elif isinstance(value, list | deque):
            value.extend(self._items(data, kind, arguments))
        return value

    def _begun(self, data: Any, kind: type, arguments: tuple[Any, ...]) -> Any:
        if issubclass(kind, Message):
            descriptor = descriptor_pool.Default().FindMessageTypeByName(data[0])
            return message_factory.GetMessageClass(descriptor).FromString(self.read(data[1], bytes))
        if issubclass(kind, BaseModel):
            return kind.model_validate_json(data[0])
        if kind is defaultdict:
            return defaultdict(_shape(arguments[1])[0])
        return object.__new__(kind) if dataclasses.is_dataclass(kind) else kind()

    def _items(self, data: Any, kind: type, arguments: tuple[Any, ...]) -> list[Any]:
        hints = _item_hints(kind, arguments, len(data))
        return [self.read(item, hint) for item, hint in zip(data, hints, strict=True)]
