"""The lists that an event belongs to, and the words that find it."""

from collections.abc import Iterator, Mapping

from google.protobuf.message import Message

from massloop.governance.changes import change_id
from massloop.state.events import enum_word, payload_of
from massloop.v1.events_pb2 import Event

NEWS = "news"
"""What is worth a line on a run's first page."""
CHANGES = "changes"
"""The first event of each change."""
JUDGE_TESTS = "judge tests"

_ROUTINE = {
    "work_assigned",
    "handoff_checked",
    "recall_issued",
    "episode_inspected",
    "training_progressed",
    "pairs_chosen",
    "change_classified",
}
_BY_TRACK = {"incumbent_chosen", "search_closed", "episodes_ranked"}


def task_id_of(work: str) -> str:
    """The middle of a work id: a task, or the search that all tasks share."""
    return work.partition("/")[2].partition("/")[0] if work.count("/") > 1 else ""


def work_of(event: Event) -> str:
    return event.attempt.work or event.work_assigned.work.id or event.work_abandoned.work


def task_of(event: Event) -> str:
    return task_id_of(work_of(event)) or getattr(payload_of(event), "task_id", "")


def listed(kind: str, generation: int | None = None, track: str = "") -> str:
    return f"{kind} {'' if generation is None else generation} {track}"


def about_work(work: str) -> str:
    return f"work {work}"


def about_change(change: str) -> str:
    return f"change {change}"


def change_of(event: Event) -> str:
    if event.HasField("change_classified"):
        return change_id(event.run, event.attempt.work.rpartition("-")[0])
    return getattr(payload_of(event), "change", "")


def tags_of(event: Event, kind: str, tests_judge: bool) -> Iterator[str]:
    work, generation, track = work_of(event), event.generation, task_of(event)
    if kind not in _ROUTINE:
        yield NEWS
    if kind == "training_progressed" and not event.training_progressed.waiting:
        yield listed(kind, generation)
    elif work:
        yield about_work(work)
    if change := change_of(event):
        yield about_change(change)
    if kind == "episode_finished":
        yield from (listed(kind, g, t) for g in (None, generation) for t in ("", track))
    elif kind == "episode_inspected":
        yield about_work(work.removesuffix("-inspection"))
    elif kind == "verdict_reached" and tests_judge:
        yield JUDGE_TESTS
    elif kind == "verdict_reached":
        ranks = work.rpartition("/")[2].startswith("verdict-")
        yield listed("ranking verdict" if ranks else "search verdict", generation, track)
    elif kind in _BY_TRACK:
        yield listed(kind, generation, track)


def words_of(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if isinstance(value, Mapping):
            yield from value
        elif field.enum_type:
            yield enum_word(field.enum_type, value)
        elif field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):
            for part in value if field.is_repeated else (value,):
                if isinstance(part, str):
                    yield part
                else:
                    yield from words_of(part)
