"""Sealing a score function, and taking a mended one for a run that it stopped."""

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.domain.score import SCORE_FAILED, ScoreFunction
from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.project.score import read_score
from massloop.project.sources import ScoreSource
from massloop.views.documents import RunStatus


def seal_score(source: ScoreSource | None, sealed: ArtifactStore) -> str | None:
    if source is None:
        return None
    entries = tuple(
        Entry(path=path, content=sealed.put(data), size=len(data))
        for path, data in source.files.items()
    )
    tree = sealed.put_document(Tree(entries=entries))
    return sealed.put_document(ScoreFunction(python=source.python, source=tree))


def mended_score(run: RunStatus, settings: Settings) -> ScoreSource | None:
    """The function as its files have it now, if it stopped `run`. Else the sealed one goes on."""
    old, new = run.settings.score, settings.score
    if new and run.stop_reason == "failures" and SCORE_FAILED in run.detail:
        return read_score(new, f"run {run.run}")
    timeless = [score and score.model_dump(exclude={"timeout_seconds"}) for score in (old, new)]
    if timeless[0] != timeless[1]:
        raise InputError("a run keeps its score function; start a new run to change it")
    return None
