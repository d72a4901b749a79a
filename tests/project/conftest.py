import json

import pytest

from massloop.errors import InputError
from massloop.project.config import load_project


class Folder:
    """A project on disk. It starts with a config and no task."""

    def __init__(self, root):
        self.root = root
        self.write({"massloop.yaml": "model: {name: org/model}\n"})

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def load(self, *overrides):
        return load_project(self.root / "massloop.yaml", overrides)

    def refusal(self, *overrides):
        with pytest.raises(InputError) as caught:
            self.load(*overrides)
        return str(caught.value).replace(f"{self.root}/", "")


@pytest.fixture
def empty(tmp_path):
    return Folder(tmp_path / "project")


@pytest.fixture
def project(empty):
    return empty.write({"tasks/a/instruction.md": "Do it.\n"})


@pytest.fixture
def mapped(empty):
    """Writes a list and a config whose `tasks` maps it. A list of dicts is saved as JSON Lines."""

    def write(rows, name="t.jsonl", **keys):
        if isinstance(rows, list):
            rows = "".join(json.dumps(row) + "\n" for row in rows)
        config = {"model": {"name": "org/model"}, "tasks": {"from": name, **keys}}
        return empty.write({"massloop.yaml": json.dumps(config), **({name: rows} if rows else {})})

    return write
