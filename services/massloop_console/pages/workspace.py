"""An episode's files. Whatever their type, they are shown as text or saved, and never rendered."""

from itertools import chain
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from massloop.adapters.artifacts.trees import Entry
from massloop.errors import MassloopError
from massloop_console.episode import RolloutView
from massloop_console.request import PageRequest

_BYTES_A_PAGE = 50_000
_OPENING_BYTES = 1_500


def files(request: PageRequest, rollout: RolloutView) -> Response:
    return request.page(
        "files", rollout=rollout, entries=request.paged(rollout.files.entries, size=50)
    )


def file(request: PageRequest, rollout: RolloutView) -> Response:
    entry = rollout.files.by_path.get(request.named("file"))
    if entry is None or entry.content is None:
        raise HTTPException(404, f"This workspace has no file {request.named('file')}.")
    if request.named("download"):
        chunks, name = request.documents.chunks(entry.content), entry.path.rpartition("/")[2]
        return StreamingResponse(
            chain([next(chunks, b"")], chunks),  # A missing file must fail before the headers go.
            headers={"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"},
            media_type="application/octet-stream",
        )
    part = request.paged(range(entry.size), size=_BYTES_A_PAGE)
    text = _text(request, entry.content, part.start, _BYTES_A_PAGE)
    return request.page("file", rollout=rollout, entry=entry, part=part, text=text)


def opening(request: PageRequest, entry: Entry) -> str:
    if entry.content is None:
        return f"A link to {entry.target}" if entry.target else "An empty folder"
    try:
        text = _text(request, entry.content, 0, _OPENING_BYTES)
    except MassloopError as error:
        return f"Cannot be shown: {error}"
    return "Not text" if text is None else text + " [...]" * (entry.size > _OPENING_BYTES)


def _text(request: PageRequest, digest: str, start: int, size: int) -> str | None:
    data = request.documents.part(digest, start, size + 3)

    def boundary(place: int) -> int:
        """A character that straddles two pages belongs to the first."""
        ends = range(place, min(place + 3, len(data)))
        return next((end for end in ends if data[end] & 0xC0 != 0x80), place + len(ends))

    data = data[boundary(0) if start else 0 : boundary(size)]
    return None if b"\0" in data else data.decode(errors="replace")
