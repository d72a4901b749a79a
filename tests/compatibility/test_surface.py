import re

import pytest

from tests.compatibility import calling, surface

PRIVATE = {"MASSLOOP_STOCK"}
"""What one of massloop's processes hands to another."""


@pytest.fixture(scope="module")
def sections():
    return surface.current()


def test_nothing_that_was_released_is_gone_or_changed(sections):
    gone, new = surface.difference(surface.recorded(), sections)
    assert not gone, surface.broken(gone, new)


def test_all_that_is_public_is_on_record(sections):
    _, new = surface.difference(surface.recorded(), sections)
    advice = "These are new, and must be kept for ever. If that is meant, run: make surface"
    assert not new, "\n".join([advice, *new])


def test_the_listed_variables_are_those_that_the_source_reads():
    files = [path for name in ("libs", "services") for path in (calling.ROOT / name).rglob("*.py")]
    source = "".join(path.read_text() for path in files)
    listed = {name.removesuffix("_AWS_…") for name in calling.variables()}
    assert set(re.findall(r"MASSLOOP_[A-Z_]*[A-Z]\b", source)) - listed == PRIVATE
    stems = {re.sub("^MASSLOOP_KAFKA_|^OPENAI_API_KEY(?=_)", "", name) for name in listed}
    assert [stem for stem in stems if f'{stem}"' not in source] == []
