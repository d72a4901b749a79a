"""Comparing two states without the codec."""

import dataclasses
from collections import defaultdict, deque


def likeness(value, numbers):
    """Everything about a state, without the codec: types, order, and which objects are one."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, tuple):
        return type(value), [likeness(item, numbers) for item in value]
    if isinstance(value, list | deque | dict | set) or dataclasses.is_dataclass(value):
        if id(value) in numbers:
            return numbers[id(value)]
        numbers[id(value)] = len(numbers)
    if dataclasses.is_dataclass(value):
        fields = {
            name: field
            for name, field in ((f.name, getattr(value, f.name)) for f in dataclasses.fields(value))
            if not callable(field)
        }
        return type(value), {name: likeness(fields[name], numbers) for name in sorted(fields)}
    if isinstance(value, dict):
        default = value.default_factory() if isinstance(value, defaultdict) else None
        return type(value), default, [likeness(item, numbers) for item in value.items()]
    if isinstance(value, list | deque):
        return type(value), [likeness(item, numbers) for item in value]
    return type(value), value
