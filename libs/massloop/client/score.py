"""Sealing a score function, and taking a mended one for a run that it stopped."""

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Entry, Tree
from massloop.domain.score import SCORE_FAILED, ScoreFunction
from massloop.domain.settings import Settings
from massloop.errors import InputError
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


def takes_mended_score(run: RunStatus, settings: Settings) -> bool:
    """Whether the function stopped `run`. Otherwise the sealed one goes on, as it was given."""
    stopped = run.stop_reason == "failures" and SCORE_FAILED in run.detail
    free = {"timeout_seconds", *(("folder", "files") if stopped else ())}
    old, new = (s.score and s.score.model_dump(exclude=free) for s in (run.settings, settings))
    if old != new:
        raise InputError("a run keeps its score function; start a new run to change it")
    return stopped
