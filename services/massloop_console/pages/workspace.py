"""An episode's files. Whatever their type, they are shown as text or saved, and never rendered."""

from itertools import chain
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from massloop.adapters.artifacts.trees import Entry
from massloop.errors import MassloopError
from massloop_console.episode import RolloutView
from massloop_console.visit import Visit

_BYTES_A_PAGE = 50_000
_OPENING_BYTES = 1_500


def files(visit: Visit, rollout: RolloutView) -> Response:
    return visit.page("files", rollout=rollout, entries=visit.paged(rollout.files.entries, size=50))


def file(visit: Visit, rollout: RolloutView) -> Response:
    entry = rollout.files.by_path.get(visit.named("file"))
    if entry is None or entry.content is None:
        raise HTTPException(404, f"This workspace has no file {visit.named('file')}.")
    if visit.named("download"):
        chunks, name = visit.documents.chunks(entry.content), entry.path.rpartition("/")[2]
        return StreamingResponse(
            chain([next(chunks, b"")], chunks),  # A missing file must fail before the headers go.
            headers={"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"},
            media_type="application/octet-stream",
        )
    part = visit.paged(range(entry.size), size=_BYTES_A_PAGE)
    text = _text(visit, entry.content, part.start, _BYTES_A_PAGE)
    return visit.page("file", rollout=rollout, entry=entry, part=part, text=text)


def opening(visit: Visit, entry: Entry) -> str:
    if entry.content is None:
        return f"A link to {entry.target}" if entry.target else "An empty folder"
    try:
        text = _text(visit, entry.content, 0, _OPENING_BYTES)
    except MassloopError as error:
        return f"Cannot be shown: {error}"
    return "Not text" if text is None else text + " [...]" * (entry.size > _OPENING_BYTES)


def _text(visit: Visit, digest: str, start: int, size: int) -> str | None:
    data = visit.documents.part(digest, start, size + 3)

    def boundary(place: int) -> int:
        """A character that straddles two pages belongs to the first."""
        ends = range(place, min(place + 3, len(data)))
        return next((end for end in ends if data[end] & 0xC0 != 0x80), place + len(ends))

    data = data[boundary(0) if start else 0 : boundary(size)]
    return None if b"\0" in data else data.decode(errors="replace")
