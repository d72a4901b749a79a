"""`massloop.load`."""

from pathlib import Path

from massloop.client.arguments import AnyPath, Overrides, listed
from massloop.errors import explaining
from massloop.inference.exported import read_export
from massloop.inference.predictor import Predictor


def load(folder: AnyPath, overrides: Overrides = ()) -> Predictor:
    """What `massloop export` wrote, as a function. It needs no home, and starts no service.

    `overrides` change its settings, as in `{"model.url": "http://127.0.0.1:8000/v1"}`.
    """
    with explaining():
        return Predictor(*read_export(Path(folder)), listed(overrides))
