"""A Hugging Face data set, by its name or its folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from massloop.domain.documents import clip
from massloop.errors import InputError
from massloop.project.lists.records import numbered_rows
from massloop.project.lists.rows import Row


def dataset_splits(name: str, subset: str | None) -> dict[str, Iterator[Row]]:
    """The rows of each split, by the data set's own name for it. They are read as they are used."""
    try:
        import datasets
    except ImportError:
        raise InputError(
            f"{name} is not a file, and a Hugging Face data set needs another package; correct "
            'the path, or pip install "massloop[datasets]"'
        ) from None
    with _loading(name):
        if Path(name, "dataset_dict.json").exists():
            splits = datasets.load_from_disk(name)
        elif Path(name, "state.json").exists():
            splits = {"train": datasets.load_from_disk(name)}
        else:
            splits = datasets.load_dataset(name, subset, streaming=True)
    return {str(split): _rows(f"{name}[{split}]", part) for split, part in splits.items()}


def _rows(source: str, part: Any) -> Iterator[Row]:
    with _loading(source):
        yield from numbered_rows(source, part, part.features.to_dict() if part.features else {})


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # It passes on those of each format's reader and of the network.
        raise InputError(
            f"{name} cannot be read as a Hugging Face data set: {clip(str(error), 500)}\n"
            "Check the name or the path. If the data set has several subsets, set tasks.subset."
        ) from None
