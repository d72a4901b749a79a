"""A sentence-embedding model, run in this process."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from massloop.errors import FatalError

Vectors = NDArray[np.float32]
_TOKENS = 256
_BATCH = 32


class Embedder:
    """The mean of its tokens' last states, as most of sentence-transformers' models are pooled."""

    def __init__(self, name: str) -> None:
        if not all(map(find_spec, ("torch", "transformers"))):
            raise FatalError("episode.embedder needs PyTorch: install massloop's `local` extra")
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModel.from_pretrained(name, use_safetensors=True).eval()
        except (OSError, ValueError) as error:
            raise FatalError(
                f"cannot load episode.embedder {name}: {str(error).splitlines()[0]} "
                "Give a folder, or a name on the Hugging Face hub."
            ) from error
        self._lock = Lock()

    def embed(self, texts: Sequence[str]) -> Vectors:
        """A row of length 1 for each."""
        import torch

        order, rows = sorted(range(len(texts)), key=lambda place: len(texts[place])), []
        for start in range(0, len(texts), _BATCH):
            batch = [texts[place] for place in order[start : start + _BATCH]]
            with self._lock, torch.inference_mode():
                tokens = self._tokenizer(
                    batch, padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
                )
                states = self._model(**tokens).last_hidden_state * tokens.attention_mask[..., None]
                rows.append(torch.nn.functional.normalize(states.sum(1).float()).numpy())
        vectors: Vectors = np.concatenate(rows)[np.argsort(order)]
        return vectors


embedder_named = lru_cache(2)(Embedder)
