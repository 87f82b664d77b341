"""What a call costs."""

from functools import lru_cache

from stackelberg_core.models.config import ModelConfig

_PRICE_LISTS = {"gemini": "google"}


def cost_usd(model: ModelConfig, input_tokens: int, output_tokens: int) -> float | None:
    """None when the price is unknown, which is not the same as free."""
    if price := model.price:
        return price.per_call + (input_tokens * price.input + output_tokens * price.output) / 1e6
    if model.provider in ("hf", "ollama", "vllm"):
        return 0.0
    return _listed_price(model.provider, model.name, input_tokens, output_tokens)


@lru_cache(maxsize=2**14)
def _listed_price(provider: str, name: str, input_tokens: int, output_tokens: int) -> float | None:
    import genai_prices

    usage = genai_prices.Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    try:
        listed = genai_prices.calc_price(usage, name, provider_id=_PRICE_LISTS.get(provider, provider))
    except LookupError:
        return None
    return float(listed.total_price)
