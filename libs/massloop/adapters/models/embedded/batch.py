"""The requests that are running. They join and leave between forward passes."""

import time

import torch
from transformers.utils import logging

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.models.embedded.cores import Cores
from massloop.adapters.models.embedded.decoding import Decoding
from massloop.adapters.models.embedded.grammar import Grammars
from massloop.adapters.models.embedded.network import Network
from massloop.adapters.models.embedded.request import Submission
from massloop.adapters.models.port import ContextOverflowError
from massloop.adapters.models.template import encode, load_tokenizer
from massloop.domain.names import served_name

MAX_RUNNING = 64


class Batch:
    def __init__(self, name: str, revision: str | None, artifacts: ArtifactStore) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self._tokenizer = load_tokenizer(name, revision)
        self.network = Network(name, revision, artifacts)
        self._grammars = Grammars(self._tokenizer, self.network.vocabulary)
        self._cores = Cores(torch.get_num_threads())
        self._loaded_at = time.monotonic()
        self.running: list[tuple[Submission, Decoding]] = []

    def add(self, submission: Submission) -> None:
        request = submission.request
        prompt = encode(self._tokenizer, request.messages, request.tools, generation_prompt=True)
        room = submission.context_tokens - len(prompt)
        if room < 1:
            raise ContextOverflowError(
                f"the prompt has {len(prompt):,} tokens, and the context of "
                f"{submission.settings.name} holds {submission.context_tokens:,}"
            )
        if submission.adapter:
            self.network.adapters.load(
                submission.adapter, {other.adapter for other, _ in self.running}
            )
        max_tokens = min(request.max_tokens, room)
        decoding = Decoding(request, submission.settings, prompt, max_tokens, self._grammars)
        self.running.append((submission, decoding))

    def step(self) -> None:
        self._let_leave()
        if self.running:
            served = self.running[:MAX_RUNNING]
            sequences = [(submission.adapter, decoding.tokens) for submission, decoding in served]
            with self._cores.fitted():
                for index, logits in self.network.advance(sequences).items():
                    served[index][1].choose(logits)
            self._let_leave()

    def _let_leave(self) -> None:
        for submission, decoding in self.running:
            if decoding.done:
                waited = max(self._loaded_at - submission.placed_at, 0)
                submission.answer(
                    decoding.reply(served_name(submission.settings, submission.adapter), waited)
                )
        self.running = [pair for pair in self.running if not pair[0].reply.done()]
