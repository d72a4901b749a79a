"""What a config's models cost, where the config does not say."""

from importlib.metadata import version

from massloop.domain.settings import ModelPrices, ModelSettings, Settings

_SAMPLE = 1_000
"""Tokens that are priced to find the rate: too few to reach a dearer tier for long prompts."""


def with_prices(settings: Settings, before: Settings | None = None) -> Settings:
    """`before` is what a run had. Prices that were looked up for it stay while the model does."""
    had = {(one.url, one.name, one.prices) for one in before.models.values()} if before else set()

    def priced(model: ModelSettings) -> ModelSettings:
        prices = model.prices
        if prices and not any(prices == old for *_, old in had):
            prices = ModelPrices(input=prices.input, output=prices.output)
        elif prices is None or (prices.source and (model.url, model.name, prices) not in had):
            prices = _listed(model)
        return model.model_copy(update={"prices": prices})

    return settings.with_models(priced)


def _listed(model: ModelSettings) -> ModelPrices | None:
    """From the data that the package was released with. Nothing is fetched."""
    if not (model.url or "").startswith("https://"):
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=_SAMPLE, output_tokens=_SAMPLE)
    try:
        found = calc_price(usage, model.name, provider_api_url=model.url)
    except LookupError:
        return None
    return ModelPrices(
        input=float(found.input_price * 1_000_000 / _SAMPLE),
        output=float(found.output_price * 1_000_000 / _SAMPLE),
        source=f"genai-prices {version('genai-prices')}",
    )
