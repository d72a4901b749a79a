"""What a config's models cost and what a run may spend on them, where the config does not say."""

from importlib.metadata import version

from massloop.domain.settings import ModelPrices, ModelSettings, Settings
from massloop.errors import InputError

DEFAULT_COST = 5
DEFAULT_TOKENS = 2_000_000
"""The cap on a provider's model whose prices are not known."""
_CLAUDE_WRITES = 1.25
_SAMPLE = 1_000
"""Tokens that are priced to find the rate: too few to reach a dearer tier for long prompts."""


def with_prices(settings: Settings, before: Settings | None = None) -> Settings:
    """`before` is what a run had. Prices that were looked up for it stay while the model does."""
    had = {(one.url, one.name, one.prices) for one in before.models.values()} if before else set()

    def priced(model: ModelSettings) -> ModelSettings:
        prices = model.prices
        if prices and not any(prices == old for *_, old in had):
            prices = prices.model_copy(update={"source": ""})
        elif prices is None or (prices.source and (model.url, model.name, prices) not in had):
            prices = _listed(model)
        if prices and prices.cache_write is None and model.url and "claude" in model.name.lower():
            prices = prices.model_copy(update={"cache_write": prices.input * _CLAUDE_WRITES})
        return model.model_copy(update={"prices": prices})

    return _with_cap(settings.with_models(priced), before)


def _with_cap(settings: Settings, before: Settings | None) -> Settings:
    budget, models = settings.budget, settings.models
    unpriced = [key for key, model in models.items() if not model.prices and _is_hosted(model)]
    if budget.cost and (unpriced or not any(model.prices for model in models.values())):
        key = next(iter(unpriced), "model")
        raise InputError(
            f"budget.cost needs prices, and those of {models[key].name} are not known. Give "
            f"{key}.prices, as in {{input: 0.25, output: 2}} for a million tokens, or use "
            "budget.tokens"
        )
    # A run's settings do not say whether it was uncapped on purpose.
    chosen = _is_paid(before) if before else "cost" in budget.model_fields_set
    if chosen or budget.cost or budget.tokens or not _is_paid(settings):
        return settings
    cap = {"tokens": DEFAULT_TOKENS} if unpriced else {"cost": float(DEFAULT_COST)}
    return settings.model_copy(update={"budget": budget.model_copy(update=cap)})


def _is_paid(settings: Settings) -> bool:
    return any(
        model.prices.of(1, 1) > 0 if model.prices else _is_hosted(model)
        for model in settings.models.values()
    )


def _is_hosted(model: ModelSettings) -> bool:
    """Whether its server is that of a provider which the package knows."""
    if not (model.url or "").startswith("https://"):
        return False
    from genai_prices.data_snapshot import get_snapshot

    try:
        get_snapshot().find_provider(None, None, model.url)
    except LookupError:
        return False
    return True


def _listed(model: ModelSettings) -> ModelPrices | None:
    """From the data that the package was released with. Nothing is fetched."""
    if not _is_hosted(model):
        return None
    from genai_prices import Usage, calc_price

    def price(**tokens: int) -> float:
        found = calc_price(Usage(**tokens), model.name, provider_api_url=model.url)
        return float(found.input_price + found.output_price) * (1_000_000 / _SAMPLE)

    try:
        return ModelPrices(
            input=round(price(input_tokens=_SAMPLE), 9),
            output=round(price(output_tokens=_SAMPLE), 9),
            cached_input=round(price(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE), 9),
            source=f"genai-prices {version('genai-prices')}",
        )
    except LookupError:
        return None
