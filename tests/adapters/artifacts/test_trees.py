import json
import os

import pytest
from pydantic import ValidationError

from massloop.adapters.artifacts import trees
from massloop.adapters.artifacts.store import ObjectArtifacts
from massloop.adapters.artifacts.trees import Tree, TreeTooLargeError, put_tree, restore_tree
from massloop.errors import FatalError


@pytest.fixture
def store(tmp_path):
    return ObjectArtifacts.in_folder(tmp_path / "store")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "in"
    (folder / "sub" / "empty").mkdir(parents=True)
    (folder / "sub" / "é.bin").write_bytes(b"\0\xff")
    (folder / "run.sh").write_text("true")
    (folder / "run.sh").chmod(0o700)
    (folder / "link").symlink_to("sub/é.bin")
    return folder


def stored(tmp_path):
    return {path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file()}


def paths(store, digest):
    return [entry.path for entry in store.get_document(digest, Tree).entries]


def test_a_restored_folder_is_the_same_tree(store, folder, tmp_path):
    digest, out = put_tree(store, folder), tmp_path / "out"
    restore_tree(store, digest, out)
    assert paths(store, digest) == ["link", "run.sh", "sub/empty", "sub/é.bin"]
    assert (out / "link").read_bytes() == b"\0\xff"
    assert (out / "run.sh").stat().st_mode & 0o100
    assert put_tree(store, out) == digest


def test_a_second_snapshot_stores_only_what_changed(store, folder, tmp_path):
    put_tree(store, folder)
    before = stored(tmp_path)
    (folder / "run.sh").write_text("false")
    (folder / "copy.bin").write_bytes(b"\0\xff")
    digest = put_tree(store, folder)
    assert stored(tmp_path) - before == {b"false", store.get(digest)}


def test_links_that_lead_out_are_neither_read_nor_restored(store, folder, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "key").write_text("secret")
    (folder / "file").symlink_to(tmp_path / "outside" / "key")
    (folder / "folder").symlink_to("../outside")
    (folder / "chain").symlink_to("folder/key")
    (folder / "loop").symlink_to("loop")
    restore_tree(store, put_tree(store, folder), tmp_path / "out")
    assert b"secret" not in stored(tmp_path)
    assert sorted(os.listdir(tmp_path / "out")) == ["link", "loop", "run.sh", "sub"]  # noqa: PTH208


def test_nothing_is_written_through_a_link(store, tmp_path):
    (tmp_path / "outside").mkdir()
    entries = [
        {"path": "a", "kind": "link", "target": str(tmp_path / "outside")},
        {"path": "a/planted", "content": store.put(b"x")},
    ]
    with pytest.raises(FileExistsError):
        restore_tree(store, store.put_document(Tree(entries=entries)), tmp_path / "out")
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.mark.parametrize("path", ["../up", "/root", "a//b", "a/./b"])
def test_a_listing_that_leaves_its_folder_is_refused(store, tmp_path, path):
    digest = store.put(json.dumps({"entries": [{"path": path, "kind": "folder"}]}).encode())
    with pytest.raises(ValidationError, match="leaves its folder"):
        restore_tree(store, digest, tmp_path / "out")


def test_pipes_and_names_that_are_not_text_are_left_out(store, folder):
    before = put_tree(store, folder)
    os.mkfifo(folder / "pipe")
    (folder / os.fsdecode(b"\xff")).write_text("x")
    assert put_tree(store, folder) == before


def test_a_damaged_file_fails_the_restore(store, folder, tmp_path):
    digest = put_tree(store, folder)
    name = store.put(b"true").removeprefix("sha256:")
    next((tmp_path / "store").rglob(name)).write_bytes(b"evil")
    with pytest.raises(FatalError, match="damaged"):
        restore_tree(store, digest, tmp_path / "out")


def test_a_folder_may_reach_its_limit_of_bytes_and_not_pass_it(store, folder):
    put_tree(store, folder, max_bytes=6)
    with pytest.raises(TreeTooLargeError, match="over 5 bytes"):
        put_tree(store, folder, max_bytes=5)


def test_empty_folders_count_toward_the_limit_of_files(store, folder, monkeypatch):
    monkeypatch.setattr(trees, "MAX_FILES", 5)
    put_tree(store, folder)
    (folder / "one more").mkdir()
    with pytest.raises(TreeTooLargeError, match="over 5 files"):
        put_tree(store, folder)


@pytest.mark.parametrize("parts", [["d"] * 101, ["d" * 250] * 9])
def test_a_path_too_deep_or_long_to_restore_is_refused(store, folder, parts):
    folder.joinpath(*parts).mkdir(parents=True)
    with pytest.raises(TreeTooLargeError, match="has a path over"):
        put_tree(store, folder)
