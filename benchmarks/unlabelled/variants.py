"""Generation 1 trained again, as long and from the same seed, with a part of the loop changed.

control    on the lone agent's own answers, unselected
no-team    on those of them that the judge is surest of
no-judge   on all of the team's answers
dpo        on the run's own rows, each also preferred to the judge's second choice

They take the run's own episodes and ratings, and go through the product's trainer and engine.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.unlabelled.record import Record
from massloop.adapters.artifacts.trees import put_tree, restore_tree
from massloop.adapters.job import Job
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.models.port import Request
from massloop.domain.task import Task
from massloop.domain.text_prompts import answered, bare_messages
from massloop.method.selection.confidence import Row, least_sure
from massloop.v1.work_pb2 import Assignment, Chosen
from massloop_trainer.dataset import build_dataset
from massloop_trainer.fitting import fit
from massloop_trainer.spec import Spec

VARIANTS = ("control", "no-team", "no-judge", "dpo")


async def greedy(record: Record, adapter: str, tasks: Mapping[str, Task]) -> dict[str, str]:
    """As a measured episode answers: one call, held to the choices."""
    pool = ModelPool(record.home.artifacts(), record.home.folder("cache"))
    model = pool.open(record.status.settings.model, adapter)
    requests = (
        Request(bare_messages(task), 256, 0, temperature=0, choices=task.text.choices)
        for task in tasks.values()
    )
    try:
        replies = await asyncio.gather(*map(model.chat, requests))
    finally:
        await pool.close()
    return {name: reply.message.content for name, reply in zip(tasks, replies, strict=True)}


def rows_of(record: Record, variant: str, lone: dict[str, str]) -> dict[str, str]:
    """By task, the answer to train on."""
    team, tasks = record.answers[1, "collect-1"], record.tasks["train"]
    if variant == "no-team":
        rated = (
            Row(name, _lead(record, name, answer), tasks[name].text.choices.index(answer) + 1)
            for name, answer in lone.items()
        )
        dropped = least_sure(rated, record.status.settings.collection.share)
    else:
        dropped = record.dropped[1] if variant == "dpo" else ()
    answers = lone if variant in ("control", "no-team") else team
    return {name: answers[name] for name in sorted(answers) if name not in dropped}


def _lead(record: Record, name: str, answer: str) -> float:
    """By the judge's scores, which leave out the choices that it found unlikely."""
    scores = record.ratings[name][0].scores
    others = [score for choice, score in scores.items() if choice != answer]
    return scores.get(answer, min(others)) - max(others)


def trained(record: Record, variant: str, rows: dict[str, str]) -> str:
    """The adapter's digest."""
    store, settings = record.home.artifacts(), record.status.settings
    training = settings.training.model_copy(
        update={"objective": "dpo" if variant == "dpo" else "sft"}
    )

    def stored(name: str, answer: str) -> str:
        return store.put_document(answered(record.tasks["train"][name], answer, variant))

    chosen = [Chosen(task_id=name, train=[stored(name, answer)]) for name, answer in rows.items()]
    for each in chosen if variant == "dpo" else ():
        verdict, confidence = record.ratings[each.task_id]
        each.rejected.extend([stored(each.task_id, verdict.answers[1])] * (confidence > 0.5))
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "scratch").mkdir()
        job = Job(Assignment(chosen=chosen), settings, store, None, folder / "scratch", None)
        restore_tree(store, asyncio.run(build_dataset(job)).dataset, folder / "dataset")
        spec = Spec(
            base=settings.model.weights,
            training=training,
            seed=record.training_seed,
            dataset=folder / "dataset",
            output=folder / "output",
        )
        return put_tree(store, fit(spec, lambda _: None).adapter)
