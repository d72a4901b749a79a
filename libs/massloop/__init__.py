"""Multi-Agent Self-Supervision, as a service.

The public surface is what `__all__` names, what `load` and `Client`'s methods return, and
`massloop.strategies`. Every other module is private.
"""

from typing import TYPE_CHECKING

from massloop.errors import InputError, MassloopError

if TYPE_CHECKING:
    from massloop.api import Client
    from massloop.client.loading import load

__all__ = ["Client", "InputError", "MassloopError", "load"]


def __getattr__(name: str) -> object:
    # Late, so that a service or the trainer's child does not pay for the client's imports.
    if name == "Client":
        from massloop.api import Client

        return Client
    if name == "load":
        from massloop.client.loading import load

        return load
    raise AttributeError(f"module 'massloop' has no attribute {name!r}")
