"""What passes in and out of a command: input, variables, folders, ports and standard output."""

import socket

import pytest

from massloop.adapters.sandbox.port import Exit
from tests.support import environment_contract

CALL = """
import asyncio, os, socket
host, port = os.environ["URL"].split("/")[2].split(":")
with socket.create_connection((host, port)) as plain:
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    plain.sendall(b"a" * 300_000)
    plain.shutdown(socket.SHUT_WR)
    print(plain.makefile().read().count("A"))
async def call():
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(b"again")
    writer.write_eof()
    print((await reader.read()).decode())
asyncio.run(call())
"""


@pytest.fixture
def shouter():
    with environment_contract.shouter() as path:
        yield str(path)


def test_input_variables_and_a_folder_go_in_and_standard_output_comes_apart(run, tmp_path):
    (folder := tmp_path / "program").mkdir()
    (folder / "file").write_text("kept\n")
    ended = run(
        'cat - "$FILE"; echo "$ODD" "$LANG" >&2',
        stdin="tâche\n",
        environment={"FILE": "/opt/own/file", "ODD": "it's $(x)\n`y`", "LANG": "C"},
        folders={"/opt/own": folder},
        separate_stdout=True,
    )
    assert ended == Exit(0, "it's $(x)\n`y` C\n", stdout="tâche\nkept\n")


def test_a_folder_cannot_be_written(confined, tmp_path):
    (folder := tmp_path / "program").mkdir()
    given = {"environment": {"OWN": "/opt/own"}, "folders": {"/opt/own": folder}}
    assert confined.allowed(['ls "$OWN"', 'touch "$OWN/new"'], **given) == ['ls "$OWN"']


def test_standard_output_counts_towards_the_limit_when_it_is_apart(shell):
    ended = shell("none")("echo why >&2; yes", separate_stdout=True, output_kb=1)
    assert (ended.limit, ended.output, len(ended.stdout)) == ("output", "why\n", 1020)


@pytest.mark.parametrize("network", [False, True])
def test_a_port_leads_to_its_socket(run, shouter, network):
    given = {"environment": {"URL": "http://127.0.0.1:8100/v1"}, "ports": {8100: shouter}}
    assert run.python(CALL, network=network, **given) == Exit(0, "300000\nAGAIN\n")


def test_a_port_opens_no_other_way_out(confined, shouter):
    with socket.create_server(("127.0.0.1", 0)) as server:
        to = server.getsockname()
        calls = [f"connect({to})", f"sendto(b'x', socket.MSG_FASTOPEN, {to})"]
        attempts = [f'python -Sc "import socket; socket.socket().{call}"' for call in calls]
        assert confined.allowed(attempts, ports={8100: shouter}) == []
        assert confined.allowed(attempts[:1], ports={8100: shouter}, network=True)


@pytest.mark.sandbox
def test_a_port_is_reached_through_the_filter_of_listed_hosts_too(shell, shouter):
    tunnel = r"""
import os, socket
way = socket.create_connection(os.environ["HTTP_PROXY"].split("/")[2].split(":"))
way.sendall(b"CONNECT 127.0.0.1:8100 HTTP/1.1\r\n\r\nword")
way.shutdown(socket.SHUT_WR)
print(way.makefile().read().split()[-1])
"""
    ended = shell("bubblewrap").python(tunnel, network=("example.test",), ports={8100: shouter})
    assert ended == Exit(0, "WORD\n")
