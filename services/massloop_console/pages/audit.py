"""The log: searching it, the state after any event, its verification and its bundle."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response, StreamingResponse

from massloop.adapters.artifacts.store import CHUNK_BYTES
from massloop.state.events import as_json
from massloop.v1.events_pb2 import Event
from massloop_console.index.store import SPAN
from massloop_console.links import link
from massloop_console.visit import PAGE, Visit
from massloop_console.wording import pretty

MAX_QUERY_CHARS = 200
_PAYLOAD_CHARS = 6_000
_TYPES = sorted(field.name for field in Event.DESCRIPTOR.oneofs_by_name["payload"].fields)
_TYPES.remove("checkpoint_signed")


def audit(visit: Visit) -> Response:
    if visit.request.method == "POST":
        visit.require_token("audit")
        if visit.form.get("action") != "verify":
            return _bundle(visit, without_bulk=visit.form.get("action") == "light")
        visit.console.verifier.start(visit.mandate.status)
        return RedirectResponse(link(visit.run.id, "audit"), 303)

    mandate, text = visit.mandate, visit.named("q")
    if len(text) > MAX_QUERY_CHARS:
        raise HTTPException(400, f"A search has at most {MAX_QUERY_CHARS} characters.")
    filters = list(filter(None, (visit.named("type"), visit.named("own") and visit.run.id)))
    return visit.page(
        "audit",
        events=visit.recent(lambda limit, before: mandate.search(text, filters, before, limit)),
        types=_TYPES,
        verification=visit.console.verifier.results.get(mandate.status.mandate),
        token=visit.token("audit"),
    )


def set_aside(visit: Visit) -> Response:
    mandate = visit.mandate
    shown = visit.paged(range(mandate.set_aside, 0, -1))
    high = mandate.base + shown.rows[0] + 1 if shown.rows else mandate.base + SPAN
    rows = mandate.store.set_aside(mandate.base, high, PAGE)
    return visit.page("set_aside", shown=shown, rows=rows)


def history(visit: Visit) -> Response:
    mandate, run = visit.mandate, visit.run
    last = mandate.status.events
    if not 1 <= (at := visit.number("at", last)) <= last:
        raise HTTPException(404, f"This mandate has events 1 to {last:,}.")
    # Before its start a fork's state is that of the run that it has the event from.
    line = [id for id, until in run.status.inherits.items() if at <= until]
    then = run if at >= run.first or not line else visit.snapshot.runs[line[0]]
    fact = mandate.event(at)
    payload = pretty(as_json(fact.payload))
    part = visit.paged(range(len(payload)), size=_PAYLOAD_CHARS)
    return visit.page(
        "history",
        at=at,
        fact=fact,
        then=then,
        moment=then.moment(at),
        stages=then.stages.at(at),
        payload=payload[part.start : part.start + _PAYLOAD_CHARS],
        part=part,
    )


def _bundle(visit: Visit, without_bulk: bool) -> Response:
    name = f"massloop-{visit.run.status.mandate[:12]}.zip"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        made = visit.console.backend.audit_export(visit.run.id, path, without_bulk=without_bulk)
        if made.missing:
            problem = made.missing[0].message
            raise HTTPException(409, f"The bundle would not verify: {problem}.")
        # Unlinked while open, it leaves nothing behind however the download ends.
        size, file = path.stat().st_size, path.open("rb")
    headers = {"content-disposition": f"attachment; filename={name}", "content-length": str(size)}
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/zip")


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
