"""The services' own functions, called from outside any loop, on tasks whose answers are known."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.sentences import Sentence
from massloop import Client
from massloop.adapters.artifacts.store import ArtifactStore, ObjectArtifacts
from massloop.adapters.artifacts.trees import Tree
from massloop.adapters.job import Job
from massloop.adapters.models.pool import ModelPool
from massloop.adapters.sandbox.open import open_sandbox
from massloop.analysis.figures import Figure
from massloop.domain.contract import Contract
from massloop.domain.documents import JsonObject, derive_seed
from massloop.domain.records import Episode
from massloop.domain.settings import Settings
from massloop.domain.task import ANSWER_FILE, Task
from massloop.domain.workflow import Workflow
from massloop.project.sources import Project
from massloop.v1.work_pb2 import Assignment, EpisodeWork, Work
from massloop.views.documents import RunStatus
from massloop_executor.episode import run_episode


@dataclass
class Rig:
    settings: Settings
    contract: Contract
    store: ArtifactStore
    models: ModelPool
    folder: Path

    def job(self, task: Sentence, label: object, **kind: object) -> Job:
        granted = Task(id=task.id, instruction=task.instruction, contract=self.contract)
        work = Work(task=self.store.put_document(granted), seed=derive_seed(0, task.id, label))
        work.MergeFrom(Work(**kind))
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        return Job(Assignment(work=work), self.settings, self.store, self.models, scratch, _ignore)

    async def play(
        self, workflow: Workflow, tasks: Sequence[Sentence], label: object
    ) -> list[Episode]:
        """One episode a task. The label and the task give its seed, whatever the workflow."""
        episode = EpisodeWork(workflow=self.store.put_document(workflow))
        sandbox = open_sandbox(self.settings.sandbox, ())
        jobs = [self.job(task, label, episode=episode) for task in tasks]
        finished = await asyncio.gather(*(run_episode(job, sandbox) for job in jobs))
        return [self.store.get_document(each.episode, Episode) for each in finished]


@asynccontextmanager
async def open_rig(project: Project) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as name:
        store = ObjectArtifacts.in_folder(Path(name, "artifacts"))
        models = ModelPool(store, Path(name))
        try:
            yield Rig(project.settings, project.tasks[0].contract, store, models, Path(name))
        finally:
            await models.close()


async def _ignore(_: object) -> None:
    pass


def written(store: ArtifactStore, episode: Episode) -> str:
    entry = store.get_document(episode.workspace, Tree).files().get(ANSWER_FILE)
    return store.get(entry.content).decode() if entry and entry.content else ""


def is_right(store: ArtifactStore, episode: Episode, task: Sentence) -> float:
    """1 or 0, by the authority's rule for a sealed answer."""
    return float(written(store, episode).strip().casefold() == task.answer.casefold())


def claim(folder: Path, **options: object) -> None:
    """What a folder keeps holds only for the options that it was measured with."""
    folder.mkdir(parents=True, exist_ok=True)
    path, stated = folder / "options.json", json.dumps(options)
    if path.exists() and path.read_text() != stated:
        raise SystemExit(f"{folder} has results for {path.read_text()}; name a new folder")
    path.write_text(stated)


async def kept(path: Path, measure: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
    """Measured once, so that a benchmark that is stopped goes on where it was."""
    if not await asyncio.to_thread(path.exists):
        await asyncio.to_thread(path.write_text, json.dumps(await measure(), indent=1))
    return json.loads(await asyncio.to_thread(path.read_text))


def search(config: Path, overrides: Sequence[str]) -> tuple[Client, RunStatus]:
    """A whole run of the product, in a home beside the config."""
    client = Client(config.with_name("home"))
    status = client.run(config, overrides)
    if status.stop_reason != "completed":
        raise SystemExit(f"the search stopped on {status.stop_reason}: {status.detail}")
    return client, status


def in_points(figure: Figure, sign: str = "") -> str:
    estimate, low, high = (100 * each for each in (figure.estimate, figure.low, figure.high))
    if not sign:  # Student's interval can reach past the ends of a share.
        low, high = max(low, 0), min(high, 100)
    return f"{estimate:{sign}.0f} ({low:{sign}.0f} to {high:{sign}.0f})"
