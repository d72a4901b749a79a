"""Builds a generation's dataset from the chosen trajectories, holding one of them at a time."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from massloop.adapters.artifacts.trees import put_tree
from massloop.adapters.job import Job
from massloop.adapters.models.template import Tokenizer, load_tokenizer, template_options
from massloop.adapters.models.wire import message_json, tool_json
from massloop.domain.conversation import Conversation, Trajectory
from massloop.domain.dataset import (
    CONVERSATIONS_FILE,
    DATASET_SPLITS,
    MANIFEST_FILE,
    WINDOWS_FILE,
    DatasetManifest,
    DatasetSplit,
    DecodedWindow,
    DecodedWindows,
    Source,
    Stretch,
    Window,
    decoded_file,
)
from massloop.errors import FatalError
from massloop.v1.results_pb2 import DatasetBuilt
from massloop_trainer.failures import explained
from massloop_trainer.windows import cut, sequences_of


async def build_dataset(job: Job) -> DatasetBuilt:
    model = job.settings.model
    sources = [
        Source(task_id=chosen.task_id, split=split, trajectory=digest)
        for chosen in job.assignment.chosen
        for split in DATASET_SPLITS
        for digest in getattr(chosen, split)
    ]
    with explained(job.scratch):
        tokenizer = await asyncio.to_thread(load_tokenizer, model.weights, model.revision)
        writer = _Writer(job, tokenizer, job.scratch)
        for source in sources:
            await asyncio.to_thread(writer.add, source)
        return await asyncio.to_thread(writer.finish, sources)


@dataclass
class _Writer:
    job: Job
    tokenizer: Tokenizer
    folder: Path
    conversations: int = 0
    supervised_tokens: int = 0
    windows: Counter[DatasetSplit] = field(default_factory=Counter)

    def add(self, source: Source) -> None:
        trajectory = self.job.artifacts.get_document(source.trajectory, Trajectory)
        decoded: list[DecodedWindow] = []
        for conversation in trajectory.conversations:
            if conversation.recalled and not self.job.settings.training.train_on_recalled:
                continue
            bare = conversation.as_bare()
            if any(turn.supervised for turn in bare.turns):
                if source.split != "rejected":  # Another tool would train on it.
                    self._write_conversation(source, bare)
                decoded += self._write_windows(source, bare, not conversation.delegated_by)
        path = self.folder / decoded_file(source.trajectory)
        path.parent.mkdir(exist_ok=True)
        path.write_text(DecodedWindows(windows=tuple(decoded)).to_json())

    def finish(self, sources: list[Source]) -> DatasetBuilt:
        if not self.windows["train"]:
            raise FatalError(
                "the episodes chosen for training have no supervised token: each of their turns "
                "was malformed, sent back or written by the harness. See `massloop show`."
            )
        manifest = DatasetManifest(
            model=self.job.settings.model.weights,
            revision=self.job.settings.model.revision,
            sources=tuple(sources),
            conversations=self.conversations,
            train_windows=self.windows["train"],
            validation_windows=self.windows["validation"],
            supervised_tokens=self.supervised_tokens,
        )
        (self.folder / MANIFEST_FILE).write_text(manifest.to_json())
        return DatasetBuilt(
            dataset=put_tree(self.job.artifacts, self.folder),
            conversations=manifest.conversations,
            train_windows=manifest.train_windows,
            validation_windows=manifest.validation_windows,
            supervised_tokens=manifest.supervised_tokens,
        )

    def _write_conversation(self, source: Source, conversation: Conversation) -> None:
        messages = []
        for turn in conversation.turns:
            message = message_json(turn.message, parse_arguments=False)
            if turn.message.role == "assistant" and not turn.supervised:
                message["weight"] = 0
            messages.append(message)
        line = {
            "task_id": source.task_id,
            "split": source.split,
            "messages": messages,
            "tools": [tool_json(tool) for tool in conversation.tools],
        }
        with (self.folder / CONVERSATIONS_FILE).open("a") as file:
            print(json.dumps(line), file=file)
        self.conversations += 1

    def _write_windows(
        self, source: Source, conversation: Conversation, orchestrator: bool
    ) -> list[DecodedWindow]:
        training, decoded = self.job.settings.training, []
        # Another model's ids mean nothing to this tokenizer.
        use_sampled = self.job.settings.roles.executor is None
        options = template_options(self.job.settings.model)
        made = sequences_of(self.tokenizer, conversation, use_sampled=use_sampled, options=options)
        with (self.folder / WINDOWS_FILE).open("a") as file:
            for sequence in made:
                for part in cut(sequence, training.window_tokens, training.overlap_tokens):
                    window = Window(
                        task_id=source.task_id,
                        split=source.split,
                        orchestrator=orchestrator,
                        token_ids=tuple(part.token_ids),
                        supervised=tuple(part.supervised),
                    )
                    print(window.to_json(), file=file)
                    self.windows[source.split] += 1
                    spans = part.supervised if source.split != "rejected" else ()
                    self.supervised_tokens += sum(end - begin for begin, end in spans)
                    decoded.append(self._decoded(conversation.id, window))
        return decoded

    def _decoded(self, conversation: str, window: Window) -> DecodedWindow:
        edges = [0, *(edge for span in window.supervised for edge in span), len(window.token_ids)]
        stretches = [
            Stretch(
                text=self.tokenizer.decode(
                    list(window.token_ids[begin:end]), clean_up_tokenization_spaces=False
                ),
                tokens=end - begin,
                supervised=place % 2 == 1,
            )
            for place, (begin, end) in enumerate(pairwise(edges))
            if end > begin
        ]
        return DecodedWindow(conversation=conversation, stretches=tuple(stretches))
