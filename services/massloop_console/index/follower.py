"""Keeps an index in step with the log. One thread folds, and another takes the snapshots."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from massloop.adapters.log.port import Record
from massloop.errors import MassloopError
from massloop_console.index.fold import Index, Snapshot

logger = logging.getLogger(__name__)

Feed = Callable[[], Iterator[Record | None]]
"""Every record of the log from the first, and None whenever it has reached the end."""

_RETRY_SECONDS = 2.0
_LEAST_REST_SECONDS = 0.2


class Follower:
    def __init__(self, feed: Feed, trusted: Collection[str] = ()) -> None:
        self.snapshot: Snapshot | None = None
        """None until the log has been read to its end."""
        self.trouble = ""
        """Why the snapshot may be out of date."""
        self._feed, self._trusted, self._index = feed, trusted, Index(trusted)
        self._whole = False
        """Whether this index has reached the end of the log."""
        self._lock, self._stop = threading.Lock(), threading.Event()

    @property
    def records_read(self) -> int:
        return self._index.records

    def start(self) -> None:
        for work in (self._keep_folding, self._keep_publishing):
            threading.Thread(target=work, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _keep_folding(self) -> None:
        while not self._stop.is_set():
            with self._noting_trouble():
                self._fold()
            # The log that comes back may have been restored from a backup, so it is read afresh.
            with self._lock:
                self._index, self._whole = Index(self._trusted), False
            self._stop.wait(_RETRY_SECONDS)

    def _fold(self) -> None:
        for record in self._feed():
            if self._stop.is_set():
                return
            with self._lock:
                if record:
                    self._index.land(record.mandate, record.data)
                elif not self._whole:
                    self.snapshot, self.trouble, self._whole = self._index.snapshot(), "", True

    def _keep_publishing(self) -> None:
        rest = _LEAST_REST_SECONDS
        while not self._stop.wait(rest):
            with self._noting_trouble(), self._lock:
                began = time.thread_time()
                if self._whole:
                    self.snapshot = self._index.snapshot()
                # A snapshot walks every task of a run that moved, so a large run gets fewer.
                rest = max(_LEAST_REST_SECONDS, 10 * (time.thread_time() - began))

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except MassloopError as error:
            self.trouble = str(error)
        except Exception as error:
            if not self._stop.is_set():
                logger.exception("cannot follow the log")
            self.trouble = f"the console failed to read the log: {error}"
