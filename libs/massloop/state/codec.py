"""The fold's state as bytes, by its type hints. The data names no class but a Protobuf message's.

A value is one line of JSON, and then the byte strings whose lengths it gives. An object that can be
shared is written once, in a list, and after that as its number.
"""

import dataclasses
import json
import types
import typing
from collections import Counter, abc, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import repeat
from typing import Any, BinaryIO, TypeVar

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message
from pydantic import BaseModel

T = TypeVar("T")

_PLAIN = frozenset({str, int, float, bool, types.NoneType})
_CONCRETE: dict[Any, type] = {abc.Mapping: dict, abc.Sequence: tuple, abc.Set: frozenset}


def encode(value: object) -> bytes:
    encoder = _Encoder()
    line = json.dumps(encoder.write(value, _shape(type(value))), separators=(",", ":"))
    return b"".join([line.encode(), b"\n", *encoder.strings])


def decode(stream: BinaryIO, kind: type[T]) -> T:
    """The next value. Fields that hold functions are left for the caller to set."""
    return typing.cast(T, _Decoder(stream).read(json.loads(stream.readline()), _shape(kind)))


class _Shape:
    """A hint, taken apart once."""

    def __init__(self, hint: Any) -> None:
        while hasattr(hint, "__supertype__"):
            hint = hint.__supertype__
        kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if kind is typing.Literal:
            kind, arguments = type(arguments[0]), ()
        elif kind in (typing.Union, types.UnionType):
            # `A | B` and `B | A` are one key of the cache, and must number their arms alike.
            kind, arguments = types.UnionType, tuple(sorted(arguments, key=repr))
        elif kind is Counter:
            arguments = (*arguments, int)
        elif kind is abc.Callable:
            arguments = ()
        elif hasattr(kind, "_fields"):
            arguments = tuple(typing.get_type_hints(kind).values())
        self.hint = hint
        self.kind: Any = _CONCRETE.get(kind, kind)
        self.arguments = [_shape(argument) for argument in arguments if argument is not ...]
        self.is_row = issubclass(kind, tuple) and ... not in arguments
        self.is_dataclass = dataclasses.is_dataclass(kind)

    def fits(self, value: object) -> bool:
        return isinstance(value, self.kind) or (self.kind is float and isinstance(value, int))

    def of_items(self, count: int) -> Iterable["_Shape"]:
        return self.arguments if self.is_row else repeat(self.arguments[0], count)


_shape: Callable[[Any], _Shape] = cache(_Shape)


@cache
def _fields(kind: type) -> list[tuple[str, _Shape]]:
    hints = typing.get_type_hints(kind)
    named = [(field.name, _shape(hints[field.name])) for field in dataclasses.fields(kind)]
    return [(name, shape) for name, shape in named if shape.kind is not abc.Callable]


@cache
def _message_class(name: str) -> type[Message]:
    return message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(name))


class _Encoder:
    def __init__(self) -> None:
        self.strings: list[bytes] = []
        self._numbers: dict[int, int] = {}

    def write(self, value: Any, shape: _Shape) -> Any:
        if shape.kind is types.UnionType:
            for number, arm in enumerate(shape.arguments):
                if arm.fits(value):
                    return [number, self.write(value, arm)]
        if not shape.fits(value):
            raise TypeError(f"a {type(value).__name__} stands where the hint is {shape.hint}")
        if shape.kind in _PLAIN:
            return value
        if shape.kind is bytes:
            self.strings.append(value)
            return len(value)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        self._numbers[id(value)] = len(self._numbers)
        return self._content(value, shape)

    def _content(self, value: Any, shape: _Shape) -> list[Any]:
        kind = shape.kind
        if isinstance(value, Message):
            data = value.SerializeToString(deterministic=True)
            return [value.DESCRIPTOR.full_name, self.write(data, _shape(bytes))]
        if (own := type(value)) is not kind:
            raise TypeError(f"a {own.__name__} would come back as a {kind.__name__}")
        if shape.is_dataclass:
            return [self.write(getattr(value, name), field) for name, field in _fields(shape.kind)]
        if isinstance(value, dict):
            keys, values = shape.arguments
            return [[self.write(k, keys), self.write(v, values)] for k, v in value.items()]
        if isinstance(value, list | set | tuple | frozenset):
            return [
                self.write(*pair) for pair in zip(value, shape.of_items(len(value)), strict=True)
            ]
        if isinstance(value, BaseModel):
            return [json.dumps(value.model_dump(mode="json", exclude_unset=True))]
        raise TypeError(f"a snapshot cannot hold a {kind.__name__}")


class _Decoder:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._objects: list[Any] = []

    def read(self, data: Any, shape: _Shape) -> Any:
        kind = shape.kind
        if kind in _PLAIN:
            return data
        if kind is types.UnionType:
            return self.read(data[1], shape.arguments[data[0]])
        if kind is bytes:
            return self._stream.read(data)
        if isinstance(data, int):
            return self._objects[data]
        number = len(self._objects)
        if shape.is_dataclass:
            # Numbered before it is filled, since what it holds may point back at it.
            self._objects.append(value := object.__new__(kind))
            for (name, field), item in zip(_fields(kind), data, strict=True):
                found = item if field.kind in _PLAIN else self.read(item, field)
                object.__setattr__(value, name, found)
        else:
            self._objects.append(None)
            self._objects[number] = self._content(data, shape)
        return self._objects[number]

    def _content(self, data: Any, shape: _Shape) -> Any:
        kind = shape.kind
        if issubclass(kind, dict):
            keys, values = shape.arguments
            items = {self.read(key, keys): self.read(item, values) for key, item in data}
            return defaultdict(values.kind, items) if kind is defaultdict else kind(items)
        if issubclass(kind, list | set | tuple | frozenset):
            return getattr(kind, "_make", kind)(map(self.read, data, shape.of_items(len(data))))
        if issubclass(kind, Message):
            return _message_class(data[0]).FromString(self._stream.read(data[1]))
        return shape.kind.model_validate_json(data[0])
