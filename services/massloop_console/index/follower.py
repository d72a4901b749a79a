"""Keeps an index in step with the log, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator

from massloop.errors import MassloopError
from massloop.log.port import Record
from massloop_console.index.fold import Index, Snapshot

logger = logging.getLogger(__name__)

Feed = Callable[[], Iterator[Record | None]]
"""Every record of the log from the first, and None each time that it reaches the end."""

_RETRY_SECONDS = 2.0
_LEAST_REST_SECONDS = 0.2
_MOST_STALE_SECONDS = 5.0


class Follower:
    def __init__(self, feed: Feed) -> None:
        self.snapshot: Snapshot | None = None
        """None until the log has been read to its end."""
        self.trouble = ""
        """Why the snapshot may be out of date."""
        self._feed, self._index = feed, Index()
        self._stop = threading.Event()

    @property
    def records_read(self) -> int:
        return self._index.records

    def start(self) -> None:
        threading.Thread(target=self._keep_up, name="follower", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _keep_up(self) -> None:
        while not self._stop.is_set():
            try:
                self._follow()
            except MassloopError as error:
                self.trouble = str(error)
            except Exception as error:
                if not self._stop.is_set():
                    logger.exception("cannot follow the log")
                self.trouble = f"the console failed to read the log: {error}"
            self._stop.wait(_RETRY_SECONDS)
            # The log that comes back may have been restored from a backup, so it is read afresh.
            self._index = Index()

    def _follow(self) -> None:
        due = float("inf")
        for record in self._feed():
            if self._stop.is_set():
                return
            if record:
                self._index.land(record.mandate, record.data)
            if record is None or time.monotonic() > due:
                began = time.monotonic()
                self.snapshot, self.trouble = self._index.snapshot(), ""
                # A snapshot walks every task of a run that moved, so a large run gets fewer.
                rest = max(_LEAST_REST_SECONDS, 4 * (time.monotonic() - began))
                self._stop.wait(0 if record else rest)
                due = time.monotonic() + rest + _MOST_STALE_SECONDS
