import errno
import os

import pytest

from massloop.adapters.sandbox.port import Exit
from massloop.domain.settings import Settings
from massloop.errors import FatalError
from massloop_executor import files
from massloop_executor.tools.control import delegate_tool
from massloop_executor.tools.registry import in_order, offered_tools
from tests.support.jobs import call
from tests.support.scripted_episode import (
    FakeSandbox,
    agent,
    finish,
    lines,
    play,
    team,
    together,
    write,
)


def read(path):
    return call("read_file", path=path)


def edit(path, old, new="new"):
    return call("edit_file", path=path, old=old, new=new)


def use(folder, *calls, prepare=lambda workspace: None, **options):
    """Play `calls` on a workspace that a command has left as `prepare` does."""
    script = lines(orchestrator=[together(call("run", command="prepare"), *calls), finish()])
    sandbox = FakeSandbox(lambda command: prepare(command.workspace))
    rollout = play(folder, script, None, sandbox, **options)
    assert rollout.outcome == "completed"
    assert str(folder) not in "".join(rollout.results())
    return rollout.results()[1:], rollout


def test_files_are_written_edited_listed_and_read(tmp_path):
    calls = [write("d/f", "a longer text"), write("/app/d/f", "an old é"), edit("d/f", "old")]
    listings = [call("list_files", path=path) for path in (".", "d")]
    results, rollout = use(tmp_path, *calls, *listings, read("./d/../d/f"))
    assert results == ["ok", "ok", "ok", "d/", "f", "an new é"]
    assert rollout.files == {"d/f": "an new é".encode()}


def test_a_mistake_is_told_to_the_model(tmp_path):
    calls = [read("none"), read("."), edit("f", "x"), edit("f", "z"), edit("f", ""), write("f/g")]
    odd = [write(""), write("a\0b"), write("n" * 300), write("d/" * 200 + "f")]
    results, rollout = use(tmp_path, *calls, *odd, inputs={"f": "xx"})
    assert [result[:6] for result in results] == ["Error:"] * 10
    assert rollout.files == {"f": b"xx"}


def test_long_output_keeps_both_ends(tmp_path):
    inputs = {"f": "start" + "é" * 100_000 + "end"}
    (result,), _ = use(tmp_path, read("f"), inputs=inputs, max_tool_output_chars=100)
    assert (len(result), result[:5], result[-3:]) == (100, "start", "end")
    assert "\ufffd" not in result


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "f").write_text("PRIVATE")
    yield folder
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("f", "PRIVATE")]


def test_no_path_or_link_leads_out_of_the_workspace(tmp_path, outside):
    def prepare(workspace):
        (workspace / "folder").symlink_to(outside)
        (workspace / "file").symlink_to("../../outside/f")
        (workspace / "cycle").symlink_to("cycle")

    paths = ["../../outside/f", "folder/f", "folder/new", "file", "cycle"]
    calls = [make(path) for path in paths for make in (read, write, lambda p: edit(p, "PRIVATE"))]
    task = {"contract": {"files": ["file"], "checks": [{"name": "n", "file": "folder/f"}]}}
    listing = call("list_files", path="folder")
    results, rollout = use(tmp_path, *calls, listing, prepare=prepare, task=task)
    assert {result[:6] for result in results} == {"Error:"}
    assert (rollout.finished.checks_passed, rollout.files) == (0, {})
    with pytest.raises(files.FileError, match="outside"):
        files.Files(outside).read(str(outside / "f"))


@pytest.mark.parametrize(("path", "target"), [("swapped/f", ""), ("swapped", "f")])
def test_a_link_swapped_in_after_the_look_is_not_followed(
    tmp_path, outside, monkeypatch, path, target
):
    monkeypatch.setattr(files, "_link_target", lambda name, folder: None)
    results, _ = use(
        tmp_path,
        read(path),
        write(path),
        prepare=lambda workspace: (workspace / "swapped").symlink_to(outside / target),
    )
    assert [result[:6] for result in results] == ["Error:"] * 2


def test_protected_inputs_can_be_read_and_not_written_by_any_name(tmp_path):
    def prepare(workspace):
        (workspace / "soft").symlink_to("data")
        (workspace / "hard").hardlink_to(workspace / "data/f")

    paths = ["data/f", "./data//new", "data/sub/f", "soft/f", "hard", "other/../data/f"]
    calls = [read("soft/f"), write("database"), edit("data/f", "kept"), *map(write, paths)]
    options = {"inputs": {"data/f": "kept", "other/f": ""}, "task": {"protected": ["data"]}}
    results, rollout = use(tmp_path, *calls, prepare=prepare, **options)
    assert results[:2] == ["kept", "ok"]
    assert all("protected" in result for result in results[2:])
    assert rollout.files == {"data/f": b"kept", "hard": b"kept", "database": b"x", "other/f": b""}


@pytest.mark.timeout(20)
def test_a_pipe_blocks_nothing(tmp_path):
    task = {"contract": {"files": ["pipe"]}}
    calls = [read("pipe"), write("pipe"), call("list_files", path="pipe"), read("pipe/f")]
    results, rollout = use(tmp_path, *calls, prepare=lambda w: os.mkfifo(w / "pipe"), task=task)
    assert {result[:6] for result in results} == {"Error:"}
    assert rollout.finished.checks_passed == 0


def test_commands_get_the_protected_inputs_and_show_no_host_path(tmp_path):
    sandbox = FakeSandbox(lambda command: Exit(2, f"{command.workspace}/f.py failed\n"))
    calls = together(call("run", command="c"), call("run", command="a\0b"))
    script = lines(orchestrator=[calls, finish()])
    rollout = play(tmp_path, script, None, sandbox, task={"protected": ["data"]})
    assert [command.read_only for command in sandbox.commands] == [("data",)]
    assert rollout.results()[0] == "f.py failed\n[exit 2]"
    assert "zero byte" in rollout.results()[1]


def test_a_full_disk_is_fatal_and_no_tool_error(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(files.Files, "_walk", full)
    with pytest.raises(FatalError, match="No space"):
        use(tmp_path, write("f"))


def test_unreadable_files_and_odd_names_do_not_stop_the_record(tmp_path):
    def prepare(workspace):
        (workspace / "d").mkdir()
        (workspace / "d/f").write_text("kept")
        (workspace / os.fsdecode(b"\xff")).write_text("left out")
        for path in ("d/f", "d", "."):
            (workspace / path).chmod(0)

    results, rollout = use(tmp_path, call("list_files", path="."), prepare=prepare)
    assert (results, rollout.files) == (["d/\n?"], {"d/f": b"kept"})
    assert not list(rollout.job.scratch.iterdir())


def too_large(command):
    (command.workspace / "big").write_bytes(bytes(2 << 20))


def stopped_at_the_limit(command):
    too_large(command)
    return Exit(137, "", "workspace")


def too_deep(command):
    folder = os.open(command.workspace, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=folder)
        parent, folder = folder, os.open("deep", os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    os.close(folder)


@pytest.mark.parametrize("effect", [too_large, stopped_at_the_limit, too_deep])
def test_a_workspace_that_cannot_be_stored_ends_the_episode_on_its_last_snapshot(tmp_path, effect):
    rollout = play(
        tmp_path,
        lines(a=[write("a"), finish()], b=[write("b"), call("run", command="c"), finish()]),
        team("a", agent("b"), hops=["a>b"]),
        FakeSandbox(effect),
        task={"contract": {"files": ["a", "b"]}},
        settings={"sandbox": {"workspace_mb": 1}},
    )
    assert (rollout.outcome, set(rollout.files)) == ("workspace_full", {"a"})
    assert [check.passed for check in rollout.episode.checks] == [True, False]
    assert not list(rollout.job.scratch.iterdir())


def test_an_exemplars_arguments_are_put_in_the_order_of_their_tool():
    settings = Settings(model={"name": "scripted"})
    for tool in (*offered_tools(settings), delegate_tool(settings.episode)):
        names = list(tool.parameters["properties"])
        assert list(in_order(dict.fromkeys(reversed(names), ""))) == names
        assert list(in_order(dict.fromkeys(names, ""))) == names
