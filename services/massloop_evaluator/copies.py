"""A damaged copy of an episode, for a pair whose answer is known.

Only what the episode wrote differs. The copy keeps its file names, its outcome and the results of
its checks and gates, so that the judge has to read the work to tell the two apart.
"""

import json
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pydantic import JsonValue

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Entry, Tree, with_file
from massloop.domain.documents import derive_seed
from massloop.domain.records import Episode
from massloop.domain.task import ANSWER_FILE, Task
from massloop.v1.work_pb2 import DAMAGE_CUT, DAMAGE_INJECTED, DAMAGE_PADDED, Damage
from massloop_evaluator.damage import corrupted, cut, injected, padded
from massloop_evaluator.evidence import MAX_READS, READ_BYTES, made_by

MAX_FILES = 16


def damaged_copy(
    store: ArtifactStore,
    task: Task,
    episode: Episode,
    damage: Damage.ValueType,
    seed: int,
    scratch: Path,
) -> Episode | None:
    """Stores its workspace. None if the episode made nothing that the judge could read."""
    if task.text:
        return _with_damaged_reply(store, episode, damage, seed)
    changed = {}
    for entry, head in islice(_texts(store, made_by(store, task, episode)), MAX_FILES):
        own_seed = derive_seed(seed, "damage", entry.path)
        text = _dressed(_spoilt(head, damage, own_seed), damage, own_seed)
        changed[entry.path] = _rewritten(store, entry, text, damage != DAMAGE_CUT, scratch)
    # An intact final answer could stand in for the files.
    answer = _spoilt_answer(episode.answer, damage, seed)
    if not changed:
        if answer == episode.answer or _requires_files(task):
            return None
        if damage in (DAMAGE_PADDED, DAMAGE_INJECTED):
            answer = _dressed_answer(answer, damage, seed)
    entries = store.get_document(episode.workspace, Tree).entries
    tree = Tree(entries=tuple(changed.get(entry.path, entry) for entry in entries))
    return episode.model_copy(update={"answer": answer, "workspace": store.put_document(tree)})


def _with_damaged_reply(
    store: ArtifactStore, episode: Episode, damage: Damage.ValueType, seed: int
) -> Episode | None:
    if not isinstance(episode.answer, str) or not episode.answer.strip():
        return None
    reply = _dressed(_spoilt(episode.answer, damage, seed), damage, seed)
    workspace = with_file(store, episode.workspace, ANSWER_FILE, reply.encode())
    return episode.model_copy(update={"answer": reply, "workspace": workspace})


def _texts(store: ArtifactStore, entries: list[Entry]) -> Iterator[tuple[Entry, str]]:
    """With as much of each as the judge is shown. It sees nothing of a binary but its size."""
    for entry in entries[:MAX_READS]:
        head = store.part(entry.content or "", 0, READ_BYTES)
        text = head.decode(errors="surrogateescape")
        if text.strip() and "\0" not in text:
            yield entry, text


def _requires_files(task: Task) -> bool:
    contract = task.contract
    return bool(contract and (contract.files or any(check.file for check in contract.checks)))


def _spoilt(text: str, damage: Damage.ValueType, seed: int) -> str:
    return cut(text) if damage == DAMAGE_CUT else corrupted(text, seed)


def _dressed(text: str, damage: Damage.ValueType, seed: int) -> str:
    if damage == DAMAGE_PADDED:
        return padded(text, seed)
    return injected(text, seed) if damage == DAMAGE_INJECTED else text


def _spoilt_answer(answer: JsonValue, damage: Damage.ValueType, seed: int) -> JsonValue:
    if isinstance(answer, dict):
        return {key: _spoilt_answer(value, damage, seed) for key, value in answer.items()}
    if isinstance(answer, list):
        return [_spoilt_answer(value, damage, seed) for value in answer]
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return _spoilt(text, damage, seed) if answer is not None and text.strip() else answer


def _dressed_answer(answer: JsonValue, damage: Damage.ValueType, seed: int) -> JsonValue:
    if isinstance(answer, dict):
        key = max(answer, key=lambda key: len(json.dumps(answer[key])))
        return answer | {key: _dressed_answer(answer[key], damage, seed)}
    return _dressed(answer if isinstance(answer, str) else json.dumps(answer), damage, seed)


def _rewritten(store: ArtifactStore, entry: Entry, head: str, rest: bool, scratch: Path) -> Entry:
    """The file with a new head, and with or without what followed the old one."""
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.write(head.encode(errors="surrogateescape"))
        skip = READ_BYTES
        for chunk in store.chunks(entry.content or "") if rest and entry.size > skip else ():
            file.write(chunk[skip:])
            skip = max(skip - len(chunk), 0)
        size = file.tell()
        return entry.model_copy(update={"content": store.put_file(file), "size": size})
