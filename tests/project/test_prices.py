"""Settings are only read here. No model is called."""

import pytest

from massloop.domain.settings import Settings
from massloop.errors import InputError
from massloop.project.config import override_settings
from massloop.project.prices import with_prices
from massloop.state.budget import cost_of
from massloop.state.work import Tokens
from massloop.views.words import money

HOSTED = {"name": "gpt-5-mini", "url": "https://api.openai.com/v1"}


def priced(model, **more):
    return with_prices(Settings.model_validate({"model": model, **more}))


def test_a_hosted_model_gets_its_list_prices_and_says_where_from():
    prices = priced(HOSTED).model.prices
    assert (prices.input, prices.output) == (0.25, 2)
    assert prices.source.startswith("genai-prices ")


@pytest.mark.parametrize("url", [None, "http://127.0.0.1:8000/v1", "https://llm.example/v1"])
def test_a_known_name_on_another_server_has_no_prices(url):
    settings = priced({**HOSTED, "url": url})
    assert "prices" not in settings.model.to_json()
    assert cost_of(settings, {"model": Tokens(10, 10)}) is None


def test_each_model_is_charged_at_the_configs_own_prices():
    roles = {"optimizer": {**HOSTED, "prices": {"input": 3, "output": 10}}}
    settings = priced({"name": "local"}, roles=roles)
    used = {"model": Tokens(10**9, 10**9), "roles.optimizer": Tokens(1_000_000, 500_000)}
    assert cost_of(settings, used) == 8


def test_prices_that_were_looked_up_follow_a_change_of_model():
    before = priced(HOSTED, budget={"cost": None})
    assert override_settings(before, ["seed=1"]).model == before.model
    assert override_settings(before, ["model.name=gpt-5"]).model.prices.output == 10
    assert override_settings(before, ["model.url=http://127.0.0.1:1/v1"]).model.prices is None
    corrected = override_settings(before, ["model.prices.input=1"])
    assert (corrected.model.prices.input, corrected.model.prices.source) == (1, "")
    assert not before.cannot_become(corrected)


@pytest.mark.parametrize(
    ("model", "budget", "cap"),
    [
        (HOSTED, {}, (None, 5)),
        (HOSTED, {"hours": 1}, (None, 5)),
        (HOSTED, {"cost": None}, (None, None)),
        (HOSTED, {"tokens": 99}, (99, None)),
        ({**HOSTED, "name": "not-yet-listed"}, {}, (2_000_000, None)),
        ({"name": "own", "prices": {"input": 1, "output": 0}}, {}, (None, 5)),
        ({"name": "own", "prices": {"input": 0, "output": 0}}, {}, (None, None)),
        ({"name": "own", "url": "http://127.0.0.1:8000/v1"}, {}, (None, None)),
    ],
)
def test_only_a_paid_model_with_no_budget_gets_the_default_cap(model, budget, cap):
    found = priced(model, budget=budget).budget
    assert (found.tokens, found.cost) == cap


def test_a_resume_can_lift_the_cap_and_a_move_to_a_paid_model_brings_it():
    lifted = override_settings(priced(HOSTED), ["budget.cost=null"])
    assert override_settings(lifted, ["seed=1"]).budget.cost is None
    own = priced({"name": HOSTED["name"]})
    assert override_settings(own, [f"model.url={HOSTED['url']}"]).budget.cost == 5


@pytest.mark.parametrize(
    ("more", "key"),
    [({}, "model"), ({"roles": {"optimizer": {**HOSTED, "name": "unlisted"}}}, "roles.optimizer")],
)
def test_a_cap_in_money_that_could_not_hold_is_refused(more, key):
    with pytest.raises(InputError, match=f"Give {key}.prices"):
        priced(HOSTED if more else {"name": "own"}, budget={"cost": 1}, **more)


@pytest.mark.parametrize(
    ("dollars", "shown"), [(0, "$0.00"), (1234.5, "$1,234.50"), (0.0000347, "$0.000035")]
)
def test_a_small_sum_is_not_shown_as_nothing(dollars, shown):
    assert money(dollars) == shown
