"""The child of `retraining`: the trainer's functions, with no log or server.

Each line of input is a `Request`, and gets a line of output, an `Answer`.
"""

import asyncio
import math
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from massloop.adapters.artifacts.store import ArtifactStore, ObjectArtifacts
from massloop.adapters.artifacts.trees import restore_tree
from massloop.adapters.job import Job
from massloop.adapters.models.gpu_turns import turn_to_train
from massloop.adapters.models.pool import ModelPool
from massloop.domain.settings import Settings
from massloop.errors import FatalError, MassloopError
from massloop.v1.work_pb2 import Assignment
from massloop_host.retraining import STORE, Answer, Request, WeightDifference
from massloop_trainer.dataset import build_dataset
from massloop_trainer.failures import explained
from massloop_trainer.local import carry_out
from massloop_trainer.request import TrainingRequest


async def _make(store: ArtifactStore, assignment: Assignment, scratch: Path) -> Answer:
    async def unheard(_: object) -> None:
        """A rebuild records nothing."""

    settings = Settings.model_validate_json(assignment.settings_json)
    job = Job(assignment, settings, store, ModelPool(store, scratch), scratch, unheard)
    if job.work.HasField("dataset"):
        return Answer(made=(await build_dataset(job)).dataset)
    async with turn_to_train(settings):
        outcome = await carry_out(TrainingRequest.of(job), store, scratch, on_report=None)
    return Answer(made=outcome.adapter, base=outcome.base)


def weight_difference(recorded: Path, rebuilt: Path) -> WeightDifference:
    """Factors are not compared, since many pairs of them make the same change."""
    from massloop_trainer.adapters import read_adapter

    old, new = read_adapter(recorded), read_adapter(rebuilt)
    shapes = [{name: (len(b), a.shape[1]) for name, (a, b) in each.items()} for each in (old, new)]
    if shapes[0] != shapes[1]:
        raise FatalError("the two adapters do not have the same layers")
    size = apart = largest = 0.0
    for name, (a, b) in old.items():
        delta = b @ a
        gap = new[name][1] @ new[name][0] - delta
        size, apart = math.hypot(size, delta.norm().item()), math.hypot(apart, gap.norm().item())
        largest = max(largest, gap.abs().max().item())
    return WeightDifference(relative=apart / (size or apart or 1), largest=largest)


def _answer(store: ArtifactStore, request: Request, scratch: Path) -> Answer:
    if request.compare is None:
        assignment = Assignment.FromString(bytes.fromhex(request.assignment))
        return asyncio.run(_make(store, assignment, scratch))
    folders = scratch / "recorded", scratch / "rebuilt"
    for digest, folder in zip(request.compare, folders, strict=True):
        restore_tree(store, digest, folder)
    return Answer(difference=weight_difference(*folders))


def main(folder: Path) -> None:
    store = ObjectArtifacts.in_folder(folder / STORE)
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # What the libraries print goes to standard error.
        for line in sys.stdin:
            try:
                with TemporaryDirectory(dir=folder) as scratch, explained(folder):
                    answer = _answer(store, Request.model_validate_json(line), Path(scratch))
            except MassloopError as error:
                answer = Answer(problem=str(error))
            print(answer.to_json(), file=answers, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
