"""The requests that are running. They join and leave between forward passes."""

import time

import torch
from transformers.utils import logging

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.models.embedded.cores import Cores
from massloop.adapters.models.embedded.decoding import Decoding
from massloop.adapters.models.embedded.grammar import Grammars
from massloop.adapters.models.embedded.network import Network
from massloop.adapters.models.embedded.request import Submission, Weights
from massloop.adapters.models.embedded.scoring import Scoring
from massloop.adapters.models.port import ContextOverflowError
from massloop.adapters.models.template import encode, encode_open, load_tokenizer
from massloop.domain.names import served_name

MAX_RUNNING = 64
MAX_LIKELIHOODS = 100_000


class Batch:
    def __init__(self, weights: Weights, artifacts: ArtifactStore) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self._tokenizer = load_tokenizer(weights.name, weights.revision)
        self.network = Network(weights, self._tokenizer, artifacts)
        self._grammars = Grammars(self._tokenizer, self.network.vocabulary)
        self._cores = Cores(torch.get_num_threads())
        self._loaded_at = time.monotonic()
        self._likelihoods: dict[int, float] = {}
        self.running: list[tuple[Submission, Decoding | Scoring]] = []

    def add(self, submission: Submission) -> None:
        task = self._task(submission)
        if submission.adapter:
            self.network.adapters.load(
                submission.adapter, {other.adapter for other, _ in self.running}
            )
        self.running.append((submission, task))

    def _task(self, submission: Submission) -> Decoding | Scoring:
        request = submission.request
        if request.continuations:
            scoring = Scoring(request, submission.adapter, self._tokenizer)
            _room_after(max(len(one.tokens) for one in scoring.continuations), submission)
            scoring.recall(self._likelihoods)
            return scoring
        if request.continues:
            prompt = encode_open(self._tokenizer, request.messages)
        else:
            prompt = encode(
                self._tokenizer, request.messages, request.tools, generation_prompt=True
            )
        max_tokens = min(request.max_tokens, _room_after(len(prompt), submission))
        return Decoding(request, submission.settings, prompt, max_tokens, self._grammars)

    def step(self) -> None:
        self._let_leave()
        served = self.running[:MAX_RUNNING]
        writing = [(asked.adapter, one) for asked, one in served if isinstance(one, Decoding)]
        scored = [one.continuations for _, one in served if isinstance(one, Scoring)]
        if served:
            with self._cores.fitted():
                if scored:
                    self.network.score([one for each in scored for one in each if not one.done])
                if writing:
                    self._write(writing)
            self._let_leave()

    def _write(self, writing: list[tuple[str, Decoding]]) -> None:
        """Every token is sampled as it would be alone. A right guess only saves its pass."""
        spare = max(self.network.cheap_tokens // len(writing) - 1, 0)
        asked = [
            (adapter, one, tokens) for adapter, one in writing for tokens in one.guesses(spare)
        ]
        answered = self.network.advance([(adapter, tokens) for adapter, _, tokens in asked])
        for index, logits in answered.items():
            _, one, tokens = asked[index]
            if not one.done and one.tokens == tokens:
                one.choose(logits)

    def _let_leave(self) -> None:
        for submission, task in self.running:
            if task.done:
                waited = max(self._loaded_at - submission.placed_at, 0)
                submission.answer(
                    task.reply(served_name(submission.settings, submission.adapter), waited)
                )
                if len(self._likelihoods) > MAX_LIKELIHOODS:
                    self._likelihoods.clear()
                self._likelihoods |= task.learnt() if isinstance(task, Scoring) else {}
        self.running = [pair for pair in self.running if not pair[0].reply.done()]


def _room_after(prompt: int, submission: Submission) -> int:
    if prompt >= submission.context_tokens:
        raise ContextOverflowError(
            f"the prompt has {prompt:,} tokens, and the context of "
            f"{submission.settings.name} holds {submission.context_tokens:,}"
        )
    return submission.context_tokens - prompt
