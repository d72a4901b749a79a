"""A workspace on its way to a pod and back."""

import io
import json
import os
import stat
import tempfile
import time

import pytest

from massloop.adapters.sandbox.pod.inside import layer
from massloop.adapters.sandbox.pod.inside.mirror import Change, Mirror, TooLargeError
from massloop.adapters.sandbox.pod.inside.wire import BrokenWireError


class Copy(Mirror):
    def __init__(self, root):
        super().__init__(root)
        self.root = root
        root.mkdir()

    def send(self, other, most=None):
        changes = self.collect(contents := io.BytesIO(), most)
        other.apply(json.loads(json.dumps(changes)), io.BytesIO(contents.getvalue()), most)
        return [change.path for change in changes]


def listing(root):
    def look(path):
        if path.is_symlink():
            return os.readlink(path)  # noqa: PTH115
        return path.is_file() and (
            path.read_bytes(),
            path.stat().st_mode,
            int(path.stat().st_mtime),
        )

    return {str(path.relative_to(root)): look(path) for path in root.rglob("*")}


@pytest.fixture
def ends(tmp_path):
    return Copy(tmp_path / "executor"), Copy(tmp_path / "pod")


def test_only_changes_travel_and_both_sides_keep_theirs(ends):
    ours, pod = ends
    (ours.root / "a/empty").mkdir(parents=True)
    for name in ("a/kept", "a/edited", "becomes-a-folder", os.fsdecode(b"\xff\n")):
        (ours.root / name).write_text("one")
    (ours.root / "a/kept").chmod(0o755)
    ours.send(pod)
    assert listing(pod.root) == listing(ours.root)

    (pod.root / "a/edited").write_text("two")
    (pod.root / "a/empty").rmdir()
    (pod.root / "a/empty").symlink_to("/usr/bin//python")
    (pod.root / "becomes-a-folder").unlink()
    (pod.root / "becomes-a-folder").mkdir()
    (ours.root / "meanwhile").write_text("by a file tool")
    assert pod.send(ours, 1000) == ["a/edited", "a/empty", "becomes-a-folder"]
    assert (ours.send(pod), pod.send(ours, 1000)) == (["meanwhile"], [])
    assert listing(pod.root) == listing(ours.root)


def test_too_much_stays_in_the_pod_until_it_is_cleared(ends):
    ours, pod = ends
    (pod.root / "small").write_text("x")
    with (pod.root / "sparse").open("wb") as file:
        file.truncate(1 << 40)
    os.mkfifo(pod.root / "pipe")
    with pytest.raises(TooLargeError):
        pod.send(ours, 1000)
    (pod.root / "sparse").unlink()
    assert pod.send(ours, 1000) == ["small"]
    pod.root.joinpath(*"d" * 101).mkdir(parents=True)
    with pytest.raises(TooLargeError):
        pod.send(ours, 1000)


def test_nothing_is_written_or_removed_through_a_link_and_no_mode_is_special(ends, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "key").write_text("secret")
    before, ours = listing(outside), ends[0]
    links = [Change(name, "link", target=str(outside)) for name in "abc"]
    through = [
        Change("a/key", "gone"),
        Change("b/key", "file", 0o6777, 1),
        Change("c", "folder"),
        Change("d", "link", target=str(outside / "key")),
        Change("d", "file", size=1),
    ]
    ours.apply([*map(list, links + through)], io.BytesIO(b"xy"), 1000)
    assert (listing(outside), stat.S_IMODE(outside.stat().st_mode) > 0o700) == (before, True)
    assert stat.S_IMODE((ours.root / "b/key").stat().st_mode) == 0o777


@pytest.mark.parametrize(
    "change",
    [
        *(Change(path, "file") for path in ("../x", "/x", "a//b", "", "a\0", "\ud800", "x" * 256)),
        Change("..", "gone"),
        Change("x", "device"),
        Change("x", "link"),
        Change("x", "file", size=2001),
        Change("x", "file", size=-1),
        Change("x", "file", modified=10**30),
        ("x", "file"),
    ],
)
def test_what_no_pod_should_send_is_refused_before_anything_is_written(ends, change):
    with pytest.raises(BrokenWireError):
        ends[0].apply(
            [list(Change("first", "folder")), list(change)], io.BytesIO(bytes(9999)), 1000
        )
    assert listing(ends[0].root) == {}


def test_what_was_changed_of_an_image_is_made_again_in_another_pod(tmp_path, monkeypatch):
    for name in ("pwd", "grp"):  # So that they are put back.
        monkeypatch.setattr(layer.tarfile, name, None)
    roots = [tmp_path / name for name in ("first", "second")]
    for root in roots:
        for name in ("etc/edited", "etc/removed", "usr/large", "opt/gone/file"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(bytes(100_000))
            os.utime(root / name, (0, 0))
    time.sleep(0.02)
    first, since = roots[0], time.time_ns()
    time.sleep(0.02)
    (first / "etc/edited").write_text("new")
    (first / "etc/removed").unlink()
    (first / "opt/gone/file").unlink()
    (first / "opt/gone").rmdir()
    (first / "opt/gone").symlink_to("/etc")
    with tempfile.TemporaryFile() as archive:
        layer.save(first, since, archive, 50_000)
        archive.seek(0)
        layer.load(roots[1], archive, [])
    assert listing(roots[1]) == listing(first)
    with pytest.raises(TooLargeError):
        layer.save(first, 0, io.BytesIO(), 50_000)
