"""What commands may reach: nothing, everything, or a list of hosts."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, TypeAdapter, ValidationError

MAX_HOSTS = 200
_HOST = re.compile(
    r"(?P<name>(\*\.)?([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}|\[[0-9a-f:.]+\])\.?(:(?P<port>\d{1,5}))?",
    re.ASCII,
)


def split_host(text: str) -> tuple[str, int | None]:
    """NAME or NAME:PORT, in one spelling. Raises ValueError."""
    found = _HOST.fullmatch(text.strip().lower()) if len(text) < 260 else None
    if not found or not 0 < int(found["port"] or 1) < 65_536:
        raise ValueError(
            "write each host with no scheme or path, as in api.example.com, api.example.com:443 or "
            '"*.example.com"'
        )
    return found["name"], int(found["port"]) if found["port"] else None


def _read(value: object) -> object:
    if isinstance(value, list | tuple):
        if len(value) > MAX_HOSTS:
            raise ValueError(f"it has over {MAX_HOSTS} hosts; use a pattern such as *.example.com")
        hosts = (split_host(each if isinstance(each, str) else "") for each in value)
        return tuple(dict.fromkeys(f"{n}:{port}" if port else n for n, port in hosts)) or False
    try:
        return value if isinstance(value, bool) else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("it is true, false, or a list of hosts, as in [api.example.com]") from None


Network = Annotated[bool | tuple[str, ...], BeforeValidator(_read)]


def lists(hosts: Sequence[str], host: str) -> bool:
    """Whether `hosts` take in all that `host` stands for. With no port, that is every port."""
    name, port = split_host(host)
    return any(
        own_port in (None, port) and (own == name or (own[0] == "*" and name.endswith(own[1:])))
        for own, own_port in map(split_host, hosts)
    )


def covers(granted: Network, asked: Network) -> bool:
    if granted is True or not asked:
        return True
    return asked is not True and all(lists(granted or (), host) for host in asked)


def union(one: Network, other: Network) -> Network:
    if one is True or other is True:
        return True
    return tuple(dict.fromkeys((*(one or ()), *(other or ())))) or False
