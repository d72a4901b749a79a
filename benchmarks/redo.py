"""A finished run's episodes, verdicts and proposals, done again by the services' own functions."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.home import Home
from massloop.adapters.job import Job
from massloop.adapters.models.port import Models
from massloop.adapters.sandbox.open import open_sandbox
from massloop.client.history import History
from massloop.client.source import LocalSource
from massloop.domain.settings import Settings
from massloop.v1.work_pb2 import Assignment
from massloop_evaluator.judge import judge_pair
from massloop_executor.episode import run_episode
from massloop_optimizer.propose import propose_workflow

_RESULTS = {"episode_finished", "verdict_reached", "workflow_proposed"}


@dataclass(frozen=True)
class Piece:
    assignment: Assignment
    after: tuple[str, ...]
    """The work that had ended when it was assigned, which includes all that it depends on."""


def read_work(home: Home) -> tuple[Settings, list[Piece]]:
    """Of the home's last run, in the order of assignment."""
    source = LocalSource(home)
    status = source.status("last")
    history = History(source, status)
    pieces: dict[str, Piece] = {}
    ended: list[str] = []
    for event in history.accepted():
        if event.HasField("work_assigned"):
            work = event.work_assigned.work
            assignment = Assignment(run=event.run, generation=event.generation, work=work)
            pieces[work.id] = Piece(assignment, tuple(ended))
        elif event.WhichOneof("payload") in _RESULTS:
            ended.append(event.attempt.work)
    settings = history.state.runs[status.run].settings
    return settings, [piece for name, piece in pieces.items() if name in ended]


async def redo(
    pieces: list[Piece], settings: Settings, artifacts: ArtifactStore, models: Models
) -> None:
    """Each piece reads its recorded inputs, and starts once the work before it is done."""
    tasks: dict[str, asyncio.Task[None]] = {}

    async def unheard(_: object) -> None:
        """Nothing is logged."""

    async def do(piece: Piece) -> None:
        await asyncio.gather(*(tasks[name] for name in piece.after if name in tasks))
        with TemporaryDirectory() as scratch:
            job = Job(piece.assignment, settings, artifacts, models, Path(scratch), unheard)
            if job.work.HasField("episode"):
                await run_episode(job, open_sandbox(settings.sandbox))
            elif job.work.HasField("verdict"):
                await judge_pair(job)
            else:
                await propose_workflow(job)

    for piece in pieces:
        name = piece.assignment.work.id
        tasks[name] = asyncio.create_task(do(piece), name=name)
    await asyncio.gather(*tasks.values())
