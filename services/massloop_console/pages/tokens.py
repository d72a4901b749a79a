"""The windows that a dataset holds of an episode, with the tokens that carry loss marked."""

from collections.abc import Iterator

from starlette.responses import Response

from massloop.domain.dataset import DecodedWindow
from massloop_console.episode import RolloutView
from massloop_console.request import PageRequest

_WINDOWS_A_PAGE = 4
_CHARS_A_PAGE = 20_000


def tokens(request: PageRequest, rollout: RolloutView) -> Response:
    decoded = rollout.windows()
    shown = request.paged(decoded.windows if decoded else (), size=_WINDOWS_A_PAGE)
    length = max((sum(len(each.text) for each in w.stretches) for w in shown.rows), default=0)
    part = request.paged(range(length), "part", _CHARS_A_PAGE)
    texts = [list(_cut(window, part.start, part.start + _CHARS_A_PAGE)) for window in shown.rows]
    return request.page(
        "tokens", rollout=rollout, decoded=decoded, windows=shown, texts=texts, part=part
    )


def _cut(window: DecodedWindow, start: int, end: int) -> Iterator[tuple[str, bool]]:
    place = 0
    for stretch in window.stretches:
        if place < end and (text := stretch.text[max(start - place, 0) : end - place]):
            yield text, stretch.supervised
        place += len(stretch.text)
