import resource

import pytest

from massloop.adapters.rpc.transport import OPEN_FILES, allow_open_files

ENDLESS = resource.RLIM_INFINITY


@pytest.mark.parametrize(
    ("limits", "raised"),
    [
        ((1_024, 20_000), [(20_000, 20_000)]),
        ((256, ENDLESS), [(OPEN_FILES, ENDLESS)]),
        ((1 << 20, 1 << 20), []),
        ((ENDLESS, ENDLESS), []),
    ],
)
def test_the_limit_on_open_files_is_raised_as_far_as_allowed_and_never_cut(
    monkeypatch, limits, raised
):
    calls = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: calls.append(new))
    allow_open_files()
    assert calls == raised
