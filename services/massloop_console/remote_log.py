"""A controller's log, read through its API."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, Queue

from massloop.adapters.log.port import Mark, Reader, Record
from massloop.client.connection import Connection
from massloop.errors import OutageError
from massloop.v1.controller_pb2 import ReadLogRequest

_READ_AHEAD = 2_000


@dataclass(frozen=True)
class RemoteLog:
    connection: Connection
    address: str

    def reader(self, mandate: str | None = None, after: Mark | None = None) -> Reader:
        assert after is None, "a controller sends its log from the start"
        return StreamReader(self._stream(mandate or ""))

    def close(self) -> None:
        """The connection is its caller's."""

    def _stream(self, mandate: str) -> Iterator[Record | None]:
        request = ReadLogRequest(mandate=mandate, follow=not mandate)
        for reply in self.connection.stream(self.connection.stub.ReadLog, request):
            yield Record(reply.mandate, reply.record) if reply.ByteSize() else None
        if request.follow:
            raise OutageError(f"the server at {self.address} has stopped")
        yield None


class StreamReader:
    """Over a stream of records that has None wherever its sender had reached the log's end.

    A thread reads ahead, so that a poll can tell the latest end from those that have been passed.
    """

    lag = 0

    def __init__(self, stream: Iterator[Record | None]) -> None:
        self._received: Queue[Record | Exception | None] = Queue(_READ_AHEAD)
        self._at_end = self._closed = False
        threading.Thread(target=self._receive, args=[stream], daemon=True).start()

    def poll(self, timeout: float) -> list[Record]:
        with suppress(Empty):
            while (item := self._received.get(timeout=timeout if self._at_end else None)) is None:
                self._at_end = True
            if isinstance(item, Exception):
                self._received.put(item)
                raise item
            self._at_end = False
            return [item]
        return []

    def mark(self) -> Mark:
        return Mark("", ())

    def close(self) -> None:
        self._closed = True
        with suppress(Empty):
            self._received.get_nowait()  # The thread may be waiting for room.

    def _receive(self, stream: Iterator[Record | None]) -> None:
        try:
            for item in stream:
                if self._closed:
                    return
                self._received.put(item)
        except Exception as error:
            if not self._closed:
                self._received.put(error)
