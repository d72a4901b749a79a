"""The client's methods for backups."""

import os

from massloop.backup.restoring import Restored, restore
from massloop.backup.saving import BackedUp, back_up
from massloop.client.arguments import AnyPath
from massloop.client.session import Session, explaining
from massloop.errors import InputError


class Backups(Session):
    """A `place` is a folder or s3://BUCKET/PREFIX. Both methods use the log and stores directly."""

    def backup(self, place: AnyPath) -> BackedUp:
        """Copy the log, stores and checkpoints, or what a backup there lacks. Runs may go on.

        What is wrong with the source is no error: see `problems`.
        """
        self._refuse_server("backup")
        with explaining():
            return back_up(self._home, os.fspath(place))

    def restore(
        self, place: AnyPath, *, merge: bool = False, accept_loss: bool = False
    ) -> Restored:
        """Check a backup, and write what the log, stores and checkpoints lack of it.

        `merge` allows a log that has other mandates, or is in use. `accept_loss` goes on although
        a checkpoint shows later events, or the backup lacks an artifact.
        """
        self._refuse_server("restore")
        with explaining():
            return restore(self._home, os.fspath(place), merge, accept_loss)

    def _refuse_server(self, command: str) -> None:
        if self._server:
            raise InputError(
                f"{command} does not go through a server. Unset MASSLOOP_SERVER, and give it the "
                "controller's --home, or its MASSLOOP_LOG, MASSLOOP_ARTIFACTS and MASSLOOP_SEALED"
            )
