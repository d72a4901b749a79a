"""The client's method for `massloop secrets`."""

from pathlib import Path

from massloop.client.arguments import AnyPath
from massloop.client.secrets import Secrets


class Provisioning:
    def secrets(self, folder: AnyPath) -> Secrets:
        """A deployment's keys: its `init`, `show`, `grant`, `withdraw`, `renew` and `rotate`."""
        return Secrets(Path(folder))
