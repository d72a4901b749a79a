"""A user's functions and MCP servers, really started."""

import asyncio
import socket
import subprocess
import sys

import psutil
import pytest

from massloop.adapters.tools.credentials import variables_for
from massloop.adapters.tools.pool import ToolPool, describe_here
from massloop.domain.documents import digest_of
from massloop.domain.tools import OwnTool, ToolSettings
from massloop.errors import FatalError, InputError, OutageError
from tests.support.project import wait_for

SECRET = 'se"cret/value-1'
MODULE = '''
import asyncio, datetime, os, subprocess, sys, time
from pydantic import BaseModel

class Item(BaseModel):
    title: str

async def act(how: str, item: Item | None = None, day: datetime.date | None = None):
    """Do it."""
    await asyncio.sleep(0)
    if how == "hang":
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        open("child", "w").write(str(child.pid))
        time.sleep(600)
    return eval(how)

def bare(a: int): pass
def untyped(a): "Words."
def opaque(a: subprocess.Popen): "Words."
'''
SERVER = '''
import os, sys, time
from mcp.server import MCPServer
from mcp.types import ToolAnnotations
server = MCPServer("shop")

@server.tool(name="shop.look", annotations=ToolAnnotations(read_only_hint=True))
def look(how: str) -> str:
    """Look."""
    return str(eval(how))

@server.tool()
def unmarked() -> str:
    """Who knows."""

if sys.argv[1:]:
    import uvicorn
    inner = server.streamable_http_app()
    async def app(scope, receive, send):
        token = (b"authorization", b"Bearer right-token")
        if scope["type"] == "http" and token not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        await inner(scope, receive, send)
    uvicorn.run(app, fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
'''


@pytest.fixture
def entry(tmp_path):
    (tmp_path / "store.py").write_text(MODULE)
    (tmp_path / "server.py").write_text(SERVER)
    return lambda **fields: ToolSettings(folder=str(tmp_path), **fields)


def results(entry, name, *calls, pool=None, side_effects=False):
    tool = OwnTool(name=name, description="", parameters={}, side_effects=side_effects)

    async def make(pool):
        given = [{"how": call} if isinstance(call, str) else call for call in calls]
        try:
            return [await pool.call(entry, tool, one, 200, one.pop("seconds", 60)) for one in given]
        finally:
            await pool.close()

    return asyncio.run(make(pool or ToolPool()))


@pytest.mark.parametrize("name", ["DB_PASS", "MYSQL_PWD", "KEY_PASSPHRASE", "PGPASSWORD"])
def test_a_short_password_is_a_secret_by_its_name(entry, tmp_path, name):
    (tmp_path / ".env").write_text(f"{name}=hunter22\nREGION=eu-west-1")
    _, secrets = variables_for(entry(python="store:act"), inherit=False)
    assert {"hunter22", "eu-west-1"} & {*secrets} == {"hunter22"}


def test_whatever_a_function_does_is_a_result_and_the_next_call_works(entry, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    calls = {
        "print('noise') or os.write(1, b'noise') and 'fine'": "fine",
        "1 / 0": "Error: ZeroDivisionError: division by zero",
        "sys.exit(3)": "Error: SystemExit: 3",
        "input()": "Error: EOFError: EOF when reading a line",
        "b'\\xff'": "Error: the tool's result, of type bytes, is neither text nor JSON",
        "object()": "Error: the tool's result, of type object, is neither text nor JSON",
        "(n for n in (1, 2))": "[1,2]",
        "{'a': os.environ['SHOP_TOKEN']}": '{"a":"[secret]"}',
        "int(os.environ['SHOP_TOKEN'])": "Error: ValueError: invalid literal for int() with base "
        "10: '[secret]'",
        "'x' * 50_000_000": f"{'x' * 97} [...] {'x' * 96}",
        "os._exit(1)": "Error: the tool's process crashed",
    }
    typed = {"how": "item.title, day.year", "item": {"title": "a"}, "day": "2030-01-02"}
    hang = {"how": "hang", "seconds": 1.5}
    *got, late, last = results(entry(python="store:act"), "act", *calls, hang, typed)
    assert got == [*calls.values()]
    assert (late, last) == ("Error: the tool did not answer within 1.5 s", '["a",2030]')
    child = int((tmp_path / "child").read_text())
    wait_for(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


def test_what_is_wrong_with_each_tool_is_said_at_once(entry):
    entries = [entry(python=f"store:{name}") for name in ("bare", "untyped", "opaque")]
    entries.append(entry(mcp={"command": ["python", "-c", "import nothing_here"]}))
    entries.append(entry(python="store:act", env=["NOT_SET"]))
    with pytest.raises(InputError) as caught:
        describe_here(entries)
    wanted = ["no docstring", "a has no type", "JSON cannot give", "nothing_here", "NOT_SET"]
    for words, line in zip(wanted, str(caught.value).splitlines(), strict=True):
        assert words in line


def test_a_shared_server_runs_only_what_its_operator_installed(entry, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "MASSLOOP_KEYS", "REGION"):
        monkeypatch.setenv(name, "set")
    installed = [entry(python="store:act", env=["REGION"])]
    asked = ToolSettings(python="store:act", folder="/elsewhere", env=["OPENAI_API_KEY"])
    seen = "[n for n in ('OPENAI_API_KEY', 'MASSLOOP_KEYS', 'REGION') if n in os.environ]"
    assert results(asked, "act", seen, pool=ToolPool(installed)) == ['["REGION"]']
    for other in (entry(python="store:bare"), entry(mcp={"command": ["touch", "ran"]})):
        with pytest.raises(FatalError, match="not installed"):
            results(other, "act", "1", pool=ToolPool(installed))
    assert not (tmp_path / "ran").exists()
    asked = asked.model_copy(update={"source": {"store.py": digest_of(b"other code")}})
    with pytest.raises(FatalError, match="not the code that the run has"):
        results(asked, "act", "1", pool=ToolPool(installed))
    acting = [entry(python="store:act", side_effects=True)]
    with pytest.raises(FatalError, match="not as read-only"):
        results(entry(python="store:act"), "act", "1", pool=ToolPool(acting))


def test_a_server_on_standard_input_is_started_again_after_a_crash(entry):
    served = entry(mcp={"command": "python server.py"}, side_effects=True)
    calls = ("6 * 7", "1 / 0", "os._exit(1)", "'back'")
    first, raised, crashed, last = results(served, "shop_look", *calls, side_effects=True)
    assert (first, raised[:7], crashed[:7], last) == ("42", "Error: ", "Error: ", "back")


def test_a_server_at_a_url_gets_its_token_by_variable(entry, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        command = [sys.executable, "-P", tmp_path / "server.py", str(fd)]
        server = subprocess.Popen(command, pass_fds=[fd])
    mcp = {"url": url, "headers": {"Authorization": "Bearer ${SHOP}"}}
    try:
        monkeypatch.setenv("SHOP", "right-token")
        calls = ({"how": "'right-token'"}, {"how": "time.sleep(3)", "seconds": 0.2})
        got = results(entry(mcp=mcp, only=["shop.look"]), "shop_look", *calls)
        assert got == ["[secret]", "Error: the tool did not answer within 0.2 s"]
        with pytest.raises(InputError, match=r"used: unmarked may change the outside world"):
            describe_here([entry(mcp=mcp)])
        monkeypatch.setenv("SHOP", "wrong-token")
        with pytest.raises(OutageError, match="HTTP 401"):
            results(entry(mcp=mcp), "shop_look", "1")
    finally:
        server.kill()
        server.wait()
