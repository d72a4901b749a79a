"""The client's methods for stopping a run that something else is driving."""

from contextlib import suppress

from massloop.client.session import Session
from massloop.core.views import RunStatus
from massloop.errors import InputError


class Operating(Session):
    def pause(self, run: str) -> RunStatus:
        """Hand out no more of a run's work. Finished work is kept, and `resume` goes on."""
        status = self._status(run)
        if status.status not in ("running", "paused") and status.stop_reason != "approval":
            raise InputError(
                f"run {status.run} is not moving ({status.stop_reason}), so it cannot be paused"
            )
        with self._services() as connection:
            connection.pause(status.run)
            return connection.status(status.run)

    def cancel(self, run: str) -> RunStatus:
        """End a run for good, and call off its work. What it has made stays."""
        status = self._status(run)
        if status.status in ("completed", "revoked"):
            raise InputError(f"run {status.run} is {status.status}, so there is nothing to cancel")
        with self._services() as connection:
            connection.cancel(status.run)
            return connection.status(status.run)

    def _status(self, run: str) -> RunStatus:
        with self._source() as source:
            return source.status(run)

    def _explained(self, status: RunStatus) -> RunStatus:
        """A home's log cannot tell a run that is being driven from one whose process died."""
        if self._server or status.status != "running" or self._home.log:
            return status
        # A copy of a home may be read-only.
        with suppress(OSError):
            if lock := self._home.lock(f"run-{status.run}"):
                lock.close()
                words = f"no process is driving it; go on with massloop resume {status.run}"
                return status.model_copy(update={"detail": words})
        return status
