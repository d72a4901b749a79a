"""What an agent handed on, as later agents are shown it and as it counts in a vote.

That is its report, and the files that differ from the task's inputs: only those that its contract
or the task's names, if either names any. In a vote a candidate gets a point for each other whose
file has the same text. Reports count too if they are objects, or if a candidate has no files.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from massloop.adapters.artifacts.store import ArtifactStore
from massloop.adapters.artifacts.trees import Entry, Tree, first_tree
from massloop.adapters.job import Job
from massloop.domain.contract import Contract
from massloop.domain.documents import clip
from massloop.domain.scorers.agreement import result_of
from massloop.domain.workflow import Agent
from massloop_executor.state import Attempt

MAX_FILES_READ = 20
MAX_BYTES_READ = 1 << 20
MIN_SHOWN_CHARS = 100
MAX_PATH_CHARS = 100


@dataclass(frozen=True)
class Answer:
    agent: Agent
    attempt: Attempt
    files: dict[str, str]
    """By path: its text, less leading and trailing white space, or else its size and digest."""
    is_sound: bool
    """Whether it passed its gate, and has one of the files that a contract names, if any."""

    def parts(self, with_words: bool) -> Iterator[tuple[str, str]]:
        yield from self.files.items()
        if with_words or isinstance(self.attempt.handoff.report, dict):
            yield "", self.attempt.said


def answer_of(job: Job, agent: Agent, attempt: Attempt) -> Answer:
    """Its files are those that differ from the inputs: of the ones a contract names, if any."""
    if job.task.text and not agent.uses_tools:
        return Answer(agent, attempt, {}, is_sound=not attempt.handoff.failed_checks)
    store = job.artifacts
    inputs = first_tree(store, attempt.workspace, job.task.inputs).files()
    named = {*agent.contract.paths, *(job.task.contract or Contract()).paths}
    changed = [
        entry
        for path, entry in store.get_document(attempt.workspace, Tree).files().items()
        if entry != inputs.get(path) and (path in named or not named)
    ]
    files = {
        entry.path: _content(store, entry, number < MAX_FILES_READ)
        for number, entry in enumerate(changed)
    }
    is_sound = not attempt.handoff.failed_checks and bool(files or not named)
    return Answer(agent, attempt, files, is_sound)


def _content(store: ArtifactStore, entry: Entry, read: bool) -> str:
    if read and entry.content and entry.size <= MAX_BYTES_READ:
        data = store.get(entry.content)
        if b"\0" not in data:
            return data.decode(errors="replace").strip()
    return f"({entry.size} bytes, {entry.content})"


def commonest(answers: Sequence[Answer]) -> list[str]:
    """The agents who agree most with the others, file by file."""
    voters = [each for each in answers if each.is_sound] or answers
    # Where all have files, the words beside them are no part of the answer.
    with_words = not all(each.files for each in voters)
    parts = {each.agent.id: list(each.parts(with_words)) for each in voters}
    counts = Counter(part for own in parts.values() for part in own)
    support = {name: sum(counts[part] - 1 for part in own) for name, own in parts.items()}
    return [name for name, votes in support.items() if votes == max(support.values())]


def most_voted(answers: Sequence[Answer], *, exact: bool) -> list[str]:
    """For a text task: the first agent to give each of the commonest answers."""
    voters: dict[object, list[str]] = {}
    for each in [each for each in answers if each.is_sound] or answers:
        said = each.attempt.said
        is_exact = exact or not isinstance(each.attempt.handoff.report, str)
        voters.setdefault(said if is_exact else result_of(said), []).append(each.agent.id)
    most = max(map(len, voters.values()), default=0)
    return [names[0] for names in voters.values() if len(names) == most]


def _on_one_line(path: str) -> str:
    """A heading is not quoted as its text is, and an agent names its own files."""
    half = MAX_PATH_CHARS // 2
    path = path if len(path) <= MAX_PATH_CHARS else f"{path[:half]}...{path[-half:]}"
    return path if path.isprintable() else repr(path)


def as_shown(answers: Sequence[Answer], room: int) -> list[tuple[str, str]]:
    """Headings with their texts, in about `room` characters, of which each agent has a share."""
    shown: list[tuple[str, str]] = []
    seen: set[tuple[str | None, str, str]] = set()
    for answer in answers:
        name, branch = answer.agent.id, answer.agent.branch
        # Later agents of a branch find the files of earlier ones, and those are not their answer.
        files = [each for each in answer.files.items() if (branch, *each) not in seen]
        seen.update((branch, *each) for each in files)
        failed = ", ".join(answer.attempt.handoff.failed_checks)
        own = [(f"{name} failed {clip(failed, 200)} and" if failed else name) + " reported"]
        own += [f"{name} wrote {_on_one_line(path)}" for path, _ in files]
        texts = [answer.attempt.said, *(text for _, text in files)]
        left = room // len(answers)
        count = min(len(texts), max(left // (2 * MIN_SHOWN_CHARS), 2))
        # The short ones go first, so that a long one gets what they leave.
        for done, index in enumerate(sorted(range(count), key=lambda i: len(texts[i]))):
            texts[index] = clip(texts[index], max(left // (count - done), MIN_SHOWN_CHARS))
            left -= len(texts[index])
        shown += zip(own[:count], texts[:count], strict=True)
        if count < len(texts):
            shown.append((f"{name} also wrote", f"{len(texts) - count} more files"))
    return shown
