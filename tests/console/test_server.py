"""Where the console may listen."""

import socket
from pathlib import Path

import pytest

from massloop import InputError, MassloopError
from massloop_console.backend import Backend
from massloop_console.server import SECRET, Options, serve

FILE = Path(__file__)
PLAIN = {"listen": "127.0.0.1:0", "key": None, "trust": [], "tls_cert": None, "tls_key": None}


@pytest.mark.parametrize(
    ("options", "secret", "words"),
    [
        ({"listen": "7420"}, "", "not an address"),
        ({"listen": "host.invalid:1", "key": FILE, "tls_cert": FILE}, "x" * 16, "only on loopback"),
        ({"listen": "host.invalid:1"}, "x" * 16, "needs --tls-cert"),
        ({"listen": "host.invalid:1", "tls_cert": FILE}, "", SECRET),
        ({}, "short", "at least 16"),
        ({"tls_key": FILE}, "", "needs --tls-cert"),
        ({"tls_cert": FILE}, "", "cannot use the certificate"),
        ({"key": FILE}, "", "not a private Ed25519 key"),
    ],
)
def test_unsafe_or_wrong_options_are_refused(tmp_path, monkeypatch, options, secret, words):
    monkeypatch.setenv(SECRET, secret)
    with pytest.raises(InputError, match=words):
        serve(Backend(tmp_path), Options(**PLAIN | options), pytest.fail)


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(MassloopError, match=f"{listen}: Address already in use"):
            serve(Backend(tmp_path), Options(**PLAIN | {"listen": listen}), pytest.fail)
