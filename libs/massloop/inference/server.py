"""`massloop serve workflow`: where it may listen, and for whom."""

import os
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from massloop.adapters.rpc.transport import is_loopback, listener
from massloop.errors import InputError
from massloop.inference.endpoint import application
from massloop.inference.predictor import Predictor

TOKEN = "MASSLOOP_WORKFLOW_TOKEN"
LEAST_TOKEN_CHARS = 16


def _token_for(address: str) -> str:
    """Empty if none is set, which only loopback allows."""
    token = os.environ.get(TOKEN, "").strip()
    if not token and not is_loopback(address):
        raise InputError(
            f"{address} is not a loopback address, so callers need a token. Put one of at least "
            f"{LEAST_TOKEN_CHARS} characters in {TOKEN}"
        )
    if token and not (len(token) >= LEAST_TOKEN_CHARS and token.isascii()):
        raise InputError(f"{TOKEN} needs at least {LEAST_TOKEN_CHARS} characters, all ASCII")
    return token


def serve(
    predictor: Predictor, address: str, drain_seconds: int, announce: Callable[[str], None]
) -> None:
    """Until a signal. `announce` gets the base URL once calls can be made."""
    token = _token_for(address)
    config = uvicorn.Config(
        application(predictor, token),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=drain_seconds,
    )
    # uvicorn raises its signal again once it has shut down.
    with closing(listener(address)) as socket, suppress(KeyboardInterrupt):
        announce(f"http://{address.rpartition(':')[0]}:{socket.getsockname()[1]}/v1")
        uvicorn.Server(config).run([socket])
