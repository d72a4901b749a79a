import pytest

from massloop.domain.settings import Settings
from massloop.project.config import override_settings


def settings(**given):
    return Settings.model_validate({"model": {"name": "any"}, **given})


@pytest.mark.parametrize(
    ("given", "rehearsal"),
    [
        ({}, 8),
        ({"training": {"rehearsal": 0}}, 0),
        ({"preset": "paper"}, 0),
        ({"preset": "paper", "training": {"rehearsal": 2}}, 2),
    ],
)
def test_a_new_run_records_how_much_it_rehearses(given, rehearsal):
    recorded = settings(**given).for_a_new_run().to_json()
    assert Settings.model_validate_json(recorded).training.rehearsal == rehearsal


@pytest.mark.parametrize("preset", [None, "paper"])
def test_a_run_stored_without_rehearsal_resumes_without_it(preset):
    stored = settings(preset=preset)
    resumed = override_settings(stored, ["generations=3"])
    assert "rehearsal" not in resumed.to_json()
    assert not stored.cannot_become(resumed)
