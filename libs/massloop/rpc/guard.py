"""Who may call what."""

from contextvars import ContextVar

_caller = ContextVar("caller", default="")


def operator(claimed: str) -> str:
    """Who is calling, for the record: the token's name, if it has one."""
    return _caller.get() or claimed
