"""Stored trees from a mapping of names."""

import tempfile
from pathlib import Path

from massloop.adapters.artifacts.trees import put_tree


def stored_tree(tmp_path, store, files):
    """A Path makes a link, and None leaves the file out."""
    if files is None:
        return None
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        elif content is not None:
            (folder / name).write_text(content)
    return put_tree(store, folder)
