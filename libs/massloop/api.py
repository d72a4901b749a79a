"""`Client`: each command of `massloop` as a method."""

from pathlib import Path

from massloop.client.administration import Administration
from massloop.client.arguments import AnyPath, Trust, located, trusted_keys
from massloop.client.auditing import Auditing
from massloop.client.governing import Governing
from massloop.client.measuring import Measuring
from massloop.client.operating import Operating
from massloop.client.starting import Starting
from massloop.errors import explaining


class Client(Starting, Operating, Measuring, Governing, Auditing, Administration):
    """Works on a home, starting the services when it needs them, or talks to `server`.

    `home` and `server` default to MASSLOOP_HOME, else .massloop, and to MASSLOOP_SERVER. A run is
    named by its id, a unique prefix of it, or "last". Bad input raises InputError, and anything
    else that fails, MassloopError. A run that stops short is no error: see its `status`.
    Methods block, and return frozen pydantic models with the fields of the JSON.

    ```python
    from massloop import Client

    client = Client(home=".massloop")
    status = client.run("demo", {"generations": 1}, watch=lambda now: print(now.usage))
    for event in client.events(status.run):
        print(event.sequence, event.type)
    client.export(status.run, generation=1, to="generation-1")
    ```
    """

    def __init__(self, home: AnyPath | None = None, server: str | None = None) -> None:
        super().__init__(*located(home, server))

    def report(
        self, run: str, *, to: AnyPath, trust: Trust = (), with_content: bool = False
    ) -> Path:
        """Write a run's figures and decisions as one HTML file. `trust` are principals' .pub files.

        `with_content` adds the tasks' ids and inputs, and other text that may quote them.
        """
        from massloop_console.backend import Backend
        from massloop_console.report import write_report

        with explaining():
            backend = Backend(self._home.path, self._server)
            write_report(backend, run, Path(to), trusted_keys(trust), with_content)
        return Path(to)
