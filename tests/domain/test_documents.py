from typing import Literal

import pytest
from pydantic import Field

from massloop.domain.documents import Document
from massloop.errors import UpgradeError


class Released(Document):
    format: Literal[1] = 1
    name: str


class Later(Released):
    """As docs/contributing.md adds a field."""

    colour: str = Field("", exclude_if=lambda value: value == "")


def test_a_field_that_is_added_rightly_changes_no_digest_until_it_is_used():
    old = Released(name="a")
    assert Later.from_stored(old.to_json(), "it").digest() == old.digest()
    assert Released.from_stored(Later(name="a").to_json(), "it") == old
    assert Later(name="a", colour="red").digest() != old.digest()


@pytest.mark.parametrize("text", ['{"format": 2}', Later(name="a", colour="red").to_json()])
def test_what_a_later_release_wrote_asks_for_an_upgrade(text):
    with pytest.raises(UpgradeError, match="it has a later format; upgrade massloop"):
        Released.from_stored(text, "it")


@pytest.mark.parametrize("text", ["", "[]", '{"format": "2"}', '{"format": 1, "other": "kind"}'])
def test_damage_is_not_taken_for_a_later_release(text):
    with pytest.raises(ValueError, match=r"Expecting value|validation error"):
        Released.from_stored(text, "it")
