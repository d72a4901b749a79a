"""The answer in a stored workspace."""

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Tree
from massloop.domain.task import ANSWER_FILE

MAX_ANSWER_BYTES = 1 << 20


def read_answer(store: ArtifactStore, workspace: str | None) -> bytes | None:
    """None if it has no answer.txt, or one too large to be an answer."""
    entry = store.get_document(workspace, Tree).files().get(ANSWER_FILE) if workspace else None
    if not entry or not entry.content or entry.size > MAX_ANSWER_BYTES:
        return None
    return store.get(entry.content)
