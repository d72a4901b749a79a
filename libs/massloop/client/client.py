"""`Client`: each command of `massloop` as a method."""

import os

from massloop.adapters.home import Home
from massloop.client.administration import Administration
from massloop.client.arguments import AnyPath, optional_path
from massloop.client.auditing import Auditing
from massloop.client.governing import Governing
from massloop.client.measuring import Measuring
from massloop.client.operating import Operating
from massloop.client.starting import Starting


class Client(Starting, Operating, Measuring, Governing, Auditing, Administration):
    """Works on a home, starting the services when it needs them, or talks to `server`.

    `home` and `server` default to MASSLOOP_HOME, else .massloop, and to MASSLOOP_SERVER. A run is
    named by its id, a unique prefix of it, or "last". Bad input raises InputError, and anything
    else that fails, MassloopError. A run that stops short is no error: see its `status`.
    """

    def __init__(self, home: AnyPath | None = None, server: str | None = None) -> None:
        super().__init__(Home.at(optional_path(home)), server or os.environ.get("MASSLOOP_SERVER"))
