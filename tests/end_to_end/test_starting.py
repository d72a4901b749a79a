"""What `serve` refuses at its start, and how it ends."""

import asyncio
import socket
from contextlib import closing

import grpc
import psutil
import pytest

from massloop import Client, InputError, MassloopError
from massloop.adapters.home import Home
from massloop.adapters.keys import KeyFolder, read_public_keys
from massloop.adapters.sandbox.open import open_sandbox
from massloop.adapters.sandbox.port import Command
from massloop.client.connection import Connection
from massloop.domain.settings import SandboxSettings
from massloop_host.embedded import embedded_services
from massloop_host.plan import Plan
from massloop_host.stack import serving
from tests.support.project import Cli, write_project
from tests.support.s3 import secret_of

ANYWHERE = "127.0.0.1:0"


def start(plan):
    async def briefly():
        async with serving(plan):
            pass

    plan.check()
    asyncio.run(briefly())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"listen": "0.0.0.0:7410"}, "--listen: 0.0.0.0:7410 is not a loopback address"),
        ({"listen": "7410"}, "--listen: '7410' is not an address"),
        ({"metrics": "[::]:9090"}, "--metrics: .* is not a loopback address"),
        ({"replicas": ["executors.test:7411"]}, "--replica: .* is not a loopback address"),
        ({"replicas": ["dns:///executors.test"]}, "--replica: .* is not an address"),
    ],
)
def test_with_no_keys_a_plan_stays_on_loopback(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        Plan(Home(tmp_path), ["controller"], **{"listen": ANYWHERE, **given}).check()


@pytest.mark.parametrize(
    ("service", "folder", "without", "message"),
    [
        ("executor", "trainer", "", r"MASSLOOP_KEYS=\S+trainer has no executor\.key"),
        ("executor", "executor", "executor.tls", r"has no executor\.tls"),
        ("controller", "controller", "selector.pub", r"has no selector\.pub"),
        ("controller", "controller", "tokens.json", r"has no tokens\.json"),
        ("controller", "controller", "trusted", "add --trust"),
        ("authority", "authority", "sealed_at", "set MASSLOOP_SEALED"),
        ("executor", "executor", "log", "set MASSLOOP_LOG"),
    ],
)
def test_what_a_service_lacks_is_named(tmp_path, service, folder, without, message):
    Client().secrets(tmp_path / "secrets").init()
    keys = KeyFolder(tmp_path / "secrets" / folder)
    if "." in without:
        (keys.path / without).unlink()
    shared = {n: str(tmp_path / n) for n in ("log", "artifacts_at", "sealed_at") if n != without}
    trusted = ["0" * 64] if service == "controller" and without != "trusted" else []
    with pytest.raises(InputError, match=message):
        start(
            Plan(Home(tmp_path / "home", keys=keys, **shared), [service], ANYWHERE, trusted=trusted)
        )


def test_a_sealed_store_that_cannot_be_written_stops_the_start(tmp_path):
    (tmp_path / "sealed").mkdir()
    (tmp_path / "sealed/probes").write_text("in the way")
    home = Home(tmp_path / "home", sealed_at=str(tmp_path / "sealed"))
    start(Plan(home, ["executor"], ANYWHERE))
    with pytest.raises(MassloopError, match=f"{tmp_path}/sealed/probes failed"):
        start(Plan(home, ["authority"], ANYWHERE))


def test_a_file_of_trusted_keys_has_one_a_line(tmp_path):
    lines = [Client().keygen(tmp_path / name).read_text() for name in "ab"]
    file = tmp_path / "trusted"
    file.write_text("# principals\n" + "\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    assert len(set(read_public_keys(file))) == 2
    file.write_text(f"{lines[0]}ssh-ed25519 cut\n")
    with pytest.raises(InputError, match="trusted:2 is not a public Ed25519 key"):
        read_public_keys(file)


def test_sigterm_ends_a_start_that_is_waiting_for_its_store(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        process = Cli(
            tmp_path,
            MASSLOOP_ARTIFACTS="s3://bucket",
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{silent.getsockname()[1]}",
            AWS_ACCESS_KEY_ID="loop",
            AWS_SECRET_ACCESS_KEY=secret_of("loop"),
        ).start("serve", "selector", "--listen", ANYWHERE)
        with silent.accept()[0]:
            process.terminate()
            assert process.communicate() == ("", "")
    assert process.returncode == 0


@pytest.mark.sandbox
def test_the_embedded_port_refuses_whoever_cannot_read_the_home(tmp_path):
    home = Home(tmp_path / "home")
    with embedded_services(home) as at, closing(Connection(*at)) as connection:
        assert connection.runs() == []
        (child,) = [
            c for c in psutil.Process().children() if "massloop_host.embedded_child" in c.cmdline()
        ]
        (port,) = [c.laddr.port for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            for method in (
                "massloop.v1.ControllerService/ListRuns",
                "massloop.v1.ExecutorService/RunEpisode",
                "grpc.health.v1.Health/Check",
            ):
                with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                    channel.unary_unary(f"/{method}")(b"")
        token = home.path / "keys/token"
        assert not any(path.stat().st_mode & 0o077 for path in (token, token.parent))

        # Even with the network, and the home's parent readable, a command has no token to show.
        (workspace := tmp_path / "workspace").mkdir()
        script = (
            f"cat {token}; python -c \"import grpc; grpc.insecure_channel('127.0.0.1:{port}')"
            ".unary_unary('/massloop.v1.ControllerService/ListRuns')(b'')\""
        )
        for network, refusal in ((False, "UNAVAILABLE"), (True, "UNAUTHENTICATED")):
            settings = SandboxSettings(network=network, readable=(str(tmp_path),))
            sandbox = open_sandbox(settings, home.private_folders())
            ended = asyncio.run(sandbox.run(Command(script, workspace, 120)))
            assert refusal in ended.output
            assert home.token() not in ended.output


@pytest.mark.sandbox
def test_check_asks_the_server_and_tries_sealed_checks_there(tmp_path, model):
    config = write_project(tmp_path, model.url)
    task = tmp_path / "tasks/one"
    for name, text in (("guards/lax.sh", "true\n"), ("known_bad/answer.txt", "wrong")):
        (task / name).parent.mkdir()
        (task / name).write_text(text)
    machine = Cli(tmp_path, MASSLOOP_SANDBOX_ALLOW="[]")
    with machine.serving("controller", "executor", "authority") as server:
        client = Client(tmp_path / ".massloop", server.address)
        with pytest.raises(InputError, match=r"on the executor, authority at .*sandbox\.network"):
            client.check(config, ["sandbox.network=true"])
        with pytest.raises(MassloopError, match="If it is still starting"):
            client.run(config, ["model.url=http://127.0.0.1:1/v1"])
        assert client.runs() == []
        checked = client.check(config)
    assert "no evaluator answers, so its work would wait" in checked.notes
    (problem,) = checked.problems
    assert "lax" in problem
