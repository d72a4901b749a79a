"""Episodes: the list, one's timeline, its conversations and turns, and two side by side."""

from bisect import bisect_left

from starlette.exceptions import HTTPException
from starlette.responses import Response

from massloop.domain.task import Task
from massloop.errors import MassloopError
from massloop_console.drawing.timeline import Timeline, timeline_of
from massloop_console.episode import RolloutView
from massloop_console.index.tags import listed
from massloop_console.pages import tokens, workspace
from massloop_console.transcript import Thread, answers_to
from massloop_console.visit import Paged, Visit

_TURNS_A_PAGE = 20
_CHARS_A_PAGE = 20_000


def episodes(visit: Visit) -> Response:
    number = visit.generation().number if visit.named("generation") else None
    task = visit.named("task").strip()
    found = visit.tagged(listed("episode_finished", number, task))
    return visit.page("episodes", number=number, task=task, episodes=found)


def episode(visit: Visit) -> Response:
    rollout = RolloutView(visit.run, visit.documents, visit.named("id"))
    if visit.named("file"):
        return workspace.file(visit, rollout)
    if visit.named("conversation"):
        return _conversation(visit, rollout)
    if visit.named("view") == "files":
        return workspace.files(visit, rollout)
    if visit.named("view") == "tokens":
        return tokens.tokens(visit, rollout)
    task = visit.documents.find(rollout.work.task, Task)
    threads, timeline, missing = None, None, ""
    try:
        if rollout.finished:
            threads, timeline = _timeline(visit, rollout, "page")
    except MassloopError as error:
        missing = str(error)
    return visit.page(
        "episode",
        rollout=rollout,
        task=task,
        threads=threads,
        timeline=timeline,
        missing=missing,
        events=visit.paged(rollout.facts, "events"),
    )


def _timeline(visit: Visit, rollout: RolloutView, name: str) -> tuple[Paged[Thread], Timeline]:
    transcript = rollout.transcript
    shown = visit.paged(transcript.threads, name)
    return shown, timeline_of(rollout.episode, transcript, shown.rows, rollout.facts)


def _conversation(visit: Visit, rollout: RolloutView) -> Response:
    threads, number = rollout.transcript.threads, visit.number("conversation", 1)
    if not 1 <= number <= len(threads):
        raise HTTPException(404, f"This episode has conversations 1 to {len(threads)}.")
    thread = threads[number - 1]
    turns = thread.conversation.turns
    if not visit.named("turn"):
        shown = visit.paged(thread.own, size=_TURNS_A_PAGE)
        beside = threads[max(number - 8, 0) : max(number + 7, 15)]
        return visit.page(
            "conversation", rollout=rollout, thread=thread, turns=shown, beside=beside
        )
    place = visit.number("turn", 1)
    if not 1 <= place <= len(turns):
        raise HTTPException(404, f"This conversation has turns 1 to {len(turns)}.")
    turn, message = turns[place - 1], turns[place - 1].message
    texts = (message.content, message.reasoning, *(call.arguments for call in message.tool_calls))
    return visit.page(
        "turn",
        rollout=rollout,
        thread=thread,
        place=place,
        turn=turn,
        answers=answers_to(turns, place - 1) if message.tool_calls else [],
        part=visit.paged(range(max(map(len, texts))), size=_CHARS_A_PAGE),
        chars=_CHARS_A_PAGE,
        listed_on=bisect_left(thread.own, place) // _TURNS_A_PAGE + 1,
    )


def compare(visit: Visit) -> Response:
    names = [visit.named(side).strip() for side in "ab"]
    sides = [RolloutView(visit.run, visit.documents, name) for name in names if name]
    near = listed("episode_finished", None, sides[0].work.id.split("/")[1] if sides else "")
    values = {
        "names": names,
        "near": [fact.event.attempt.work for fact in visit.run.tagged(near, 50)],
    }
    if len(sides) < 2:
        return visit.page("compare", 200, sides=[], **values)
    a, b = (side.files.by_path for side in sides)
    paths = visit.paged(sorted(a.keys() | b.keys()), "files", 10)
    return visit.page(
        "compare",
        200,
        sides=sides,
        timelines=[
            _timeline(visit, side, name)
            for side, name in zip(sides, ("page_a", "page_b"), strict=True)
        ],
        paths=paths,
        files=[(path, a.get(path), b.get(path)) for path in paths.rows],
        opening=lambda entry: workspace.opening(visit, entry),
        **values,
    )
