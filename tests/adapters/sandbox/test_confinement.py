"""What a command cannot reach. Every target is a file, socket or process that the test made."""

import os
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from massloop.adapters.sandbox import host
from massloop.errors import FatalError


@pytest.fixture
def bystander():
    process = subprocess.Popen(["sleep", "600"], env={"KEY": "secret", "PATH": os.defpath})
    yield process
    process.kill()
    process.wait()


def test_files_outside_cannot_be_read_or_changed(confined, tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    (shared := tmp_path / "shared").mkdir()
    (data := shared / "data").write_text("data")
    (confined.workspace / "link").symlink_to(secret)
    before = [path.stat().st_mode for path in (secret, data)]
    attempts = [f"cat {data}", f"cat {secret}", "cat link", "chmod 777 link", f"ln {secret} hard"]
    for path in (secret, data):
        attempts += [f"chmod 777 {path}", f"rm {path}", f"mv {path} ."]
        attempts += [f"python -c 'import os; os.truncate(\"{path}\", 0)'"]
    attempts += [f"echo x >> {data}", f"touch {shared}/new", f"ln {data} hard"]
    attempts += [f"python -c 'import os; os.fchmod(os.open(\"{data}\", os.O_RDONLY), 0o777)'"]
    attempts += [f'python -c \'import os; os.setxattr("{data}", "user.x", b"")\'']
    assert confined.allowed(attempts, readable=(str(shared),)) == [f"cat {data}"]
    assert [path.stat().st_mode for path in (secret, data)] == before
    assert (secret.read_text(), data.read_text()) == ("secret", "data")


def test_of_etc_only_the_public_files_can_be_opened(confined):
    attempts = [": < /etc/passwd", ": < /etc/shadow", ": < /etc/machine-id", ": < /etc/fstab"]
    assert confined.allowed(attempts) == attempts[:1]


def test_a_command_has_no_privilege_and_can_make_no_namespace(confined):
    assert confined.allowed(["true", "unshare -Ur true", "mknod node c 1 3"]) == ["true"]
    code = """if True:
        import ctypes, struct
        capabilities = ctypes.create_string_buffer(24)
        header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
        print(ctypes.CDLL(None).capget(header, capabilities), any(capabilities.raw))"""
    assert confined.python(code).output == "0 False\n"


def test_hidden_folders_stay_hidden_under_a_readable_one(confined, tmp_path):
    project = tmp_path / "project"
    home = project / "home"
    (home / "key").write_text("secret")
    (project / "data").write_text("data")
    (project / "shortcut").symlink_to(home)
    (project / "alias").symlink_to("data")
    (tmp_path / "by-link").symlink_to(home)
    allowed = [f"cat {project}/data", f"cat {project}/alias", "touch mine"]
    attempts = [*allowed, f"cat {home}/key", f"ls {home}", f"cat {project}/shortcut/key"]
    readable = (str(project),)
    assert confined.allowed(attempts, readable=readable) == attempts
    assert confined.allowed(attempts, readable=readable, hidden=[tmp_path / "by-link"]) == allowed


def test_what_cannot_be_hidden_or_shown_is_refused(confined, tmp_path):
    home = tmp_path / "project/home"
    with pytest.raises(FatalError, match="must not read"):
        confined("true", readable=(str(home / "work"),), hidden=[home])
    with pytest.raises(FatalError, match="must not read"):
        confined("true", hidden=[confined.workspace / "keys"])
    with pytest.raises(FatalError, match="does not exist"):
        confined("true", readable=(str(tmp_path / "missing"),))
    with pytest.raises(FatalError, match="other processes"):
        confined("true", readable=("/",))


def test_tests_can_be_read_and_rewards_written(confined, tmp_path):
    tests, rewards = tmp_path / "tests", tmp_path / "rewards"
    tests.mkdir()
    rewards.mkdir()
    (tests / "given").write_text("1")
    attempts = ['cp "$TESTS_DIR/given" "$REWARD_DIR"', 'touch "$TESTS_DIR/new"']
    assert confined.allowed(attempts, tests=tests, rewards=rewards) == attempts[:1]
    assert (rewards / "given").read_text() == "1"


@pytest.mark.sandbox
def test_bubblewrap_protects_inputs_but_follows_no_link_to_them(shell, tmp_path):
    run = shell("bubblewrap")
    (run.workspace / "data").mkdir()
    (run.workspace / "data/input").write_text("input")
    (tmp_path / "secret").write_text("secret")
    (run.workspace / "planted").symlink_to(tmp_path)
    allowed = ["cat data/input", "touch data/new"]
    attempts = [*allowed, "echo > data/input", "rm data/input", "mv data d", "cat planted/secret"]
    attempts += ["touch /new", "touch /dev/new", "test -w /proc/sys/kernel/hostname"]
    read_only = ("data/input", "planted", "planted/secret", "missing")
    assert run.allowed(attempts, read_only=read_only) == allowed


def test_other_processes_cannot_be_read_signalled_or_throttled(confined, bystander):
    pid = bystander.pid
    attempts = [f"cat /proc/{pid}/environ", f"cat /proc/{pid}/cmdline", f"kill {pid}"]
    attempts += [f"prlimit --pid {pid} --nofile=3", f"renice -n 5 -p {pid}", f"taskset -p 1 {pid}"]
    own = ["sleep 600 & kill $!", "ulimit -n 100", "nice true"]
    assert confined.allowed(attempts + own) == own
    assert bystander.poll() is None


@pytest.mark.sandbox
def test_an_older_landlock_forbids_every_signal(shell, bystander, monkeypatch):
    monkeypatch.setattr(host, "_landlock_abi", lambda: 3)
    ask = "python -c 'import fcntl, os; fcntl.fcntl(os.pipe()[0], fcntl.{})'".format
    attempts = [ask("F_GETFL"), ask(f"F_SETOWN, {bystander.pid}"), f"kill {bystander.pid}"]
    assert shell("landlock").allowed(attempts) == attempts[:1]
    assert bystander.poll() is None


@pytest.fixture
def listeners():
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # Its path must be short.
        wanted = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, str(Path(folder, "stream"))),
            "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4()}"),
            "pair": (socket.AF_UNIX, socket.SOCK_DGRAM, str(Path(folder, "datagram"))),
        }
        made = {}
        for name, (family, kind, address) in wanted.items():
            made[name] = stack.enter_context(socket.socket(family, kind))
            made[name].bind(address)
            made[name].setblocking(False)
            if kind == socket.SOCK_STREAM:
                made[name].listen()
        yield made


def reached(run, listeners, **settings):
    targets = [(n, int(s.family), int(s.type), s.getsockname()) for n, s in listeners.items()]
    code = f"""if True:
        import socket
        socket.socketpair()  # asyncio needs one.
        for name, family, kind, address in {targets!r}:
            try:
                pair = name == "pair" and socket.socketpair(family, kind)
                client = pair[0] if pair else socket.socket(family, kind)
                client.connect(address)
                client.send(b"x")
            except OSError:
                pass"""
    assert run.python(code, **settings).status == 0
    names = set()
    for name, listener in listeners.items():
        try:
            listener.accept()[0].close() if listener.type == socket.SOCK_STREAM else listener.recv(
                1
            )
        except BlockingIOError:
            continue
        names.add(name)
    return names


def test_no_socket_can_be_reached_unless_the_network_is_allowed(confined, listeners):
    assert reached(confined, listeners, kind="none") == set(listeners)
    assert reached(confined, listeners) == set()
    assert reached(confined, listeners, network=True) - {"abstract"} == {"tcp", "udp"}
