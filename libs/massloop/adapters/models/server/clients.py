"""The HTTP clients for one server, each with a few of the calls in flight.

A client looks at all its connections for every request, and has at most a thousand. With one
client, a call would cost more the more others there were, and at last wait for them.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from httpx2 import Request
    from openai import AsyncOpenAI

CALLS_EACH = 64
CONNECT_SECONDS = 5.0
IDLE_SECONDS = 3.0
"""vLLM closes an idle connection after five, and a request sent just then would be lost."""
_PLAIN_HEADERS = ("accept", "accept-encoding", "connection", "content-length", "content-type")


class Clients:
    def __init__(
        self, url: str, headers: dict[str, str], address: str | None, account: bool = False
    ) -> None:
        """With an `address`, that one in place of the URL's host.

        With `account`, the server also gets the headers that the client finds in the environment.
        """
        self._account = account
        self._url, self._headers, self._address = url, headers, address
        self._calls: Counter[AsyncOpenAI] = Counter()
        self._opening = asyncio.Lock()

    @asynccontextmanager
    async def one(self) -> AsyncIterator["AsyncOpenAI"]:
        async with self._opening:
            free = (client for client, calls in self._calls.items() if calls < CALLS_EACH)
            client = next(free, None) or await asyncio.to_thread(self._open)
            self._calls[client] += 1
        try:
            yield client
        finally:
            self._calls[client] -= 1

    async def close(self) -> None:
        for client in list(self._calls):
            await client.close()

    async def _set_headers(self, request: "Request") -> None:
        others = set(request.headers) - {*_PLAIN_HEADERS, "host", "user-agent"}
        for name in {"authorization"} & others if self._account else others:
            del request.headers[name]
        request.headers.update(self._headers)

    def _open(self) -> "AsyncOpenAI":
        from openai import DEFAULT_CONNECTION_LIMITS, AsyncOpenAI, DefaultAsyncHttpxClient, Timeout

        url, headers = urlsplit(self._url), {}
        if self._address:
            host = f"[{self._address}]" if ":" in self._address else self._address
            url, headers = url._replace(netloc=f"{host}:{url.port or 80}"), {"Host": url.netloc}
        return AsyncOpenAI(
            base_url=url.geturl(),
            api_key="unused",
            max_retries=0,
            timeout=Timeout(None, connect=CONNECT_SECONDS),  # The rest is for `StallWatch`.
            default_headers=headers,
            http_client=DefaultAsyncHttpxClient(
                limits=replace(DEFAULT_CONNECTION_LIMITS, keepalive_expiry=IDLE_SECONDS),
                # A redirect would take a prompt to a server that nobody has named.
                follow_redirects=False,
                event_hooks={"request": [self._set_headers]},
                # NO_PROXY covers the name, and need not cover its addresses.
                trust_env=self._address is None,
            ),
        )
