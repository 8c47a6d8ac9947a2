"""What is known of a model: its limits and its price. The config comes before the price table."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from treadle.core.content import Usage, Value
from treadle.core.provider import ModelConfig, Price
from treadle.models.families import family_of

MILLION = 1_000_000


class Facts(Value, frozen=True):
    context_window: int | None = None
    max_output: int | None = None
    pricing: Callable[[Usage], float] | None = None
    # A longer prompt costs more for each of its tokens. None if the config gives a window.
    price_step: int | None = None

    @property
    def priced(self) -> bool:
        return self.pricing is not None

    def cost(self, usage: Usage) -> float | None:
        """In US dollars, or None when the price is unknown."""
        return self.pricing(_consistent(usage)) if self.pricing else None


def look_up(config: ModelConfig, price_id: str | None, model: str) -> Facts:
    """Blocks for a third of a second when it first has to load the price table."""
    pricing = partial(_cost_at, config.price) if config.price else None
    complete = config.price and config.context_window
    listed = _listed(price_id, model) if price_id and not complete else Facts()
    family = family_of(model)
    return Facts(
        config.context_window or listed.context_window or family.context_window,
        config.max_output or family.max_output,
        pricing or listed.pricing,
        None if config.context_window else listed.price_step,
    )


def _listed(price_id: str, model: str) -> Facts:
    import genai_prices

    def calculate(usage: Usage) -> genai_prices.types.PriceCalculation:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
        )
        return genai_prices.calc_price(counts, model, provider_id=price_id)

    try:
        listing = calculate(Usage())
    except LookupError:
        return Facts()
    price = listing.model_price.input_mtok
    tiers = price.tiers if isinstance(price, genai_prices.types.TieredPrices) else []
    return Facts(
        listing.model.context_window,
        pricing=lambda usage: float(calculate(usage).total_price),
        price_step=min((tier.start for tier in tiers), default=None),
    )


def _cost_at(price: Price, usage: Usage) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    cached = usage.cached_tokens * read + usage.cache_write_tokens * write
    return (fresh * price.input + cached + usage.output_tokens * price.output) / MILLION


def _consistent(usage: Usage) -> Usage:
    """The usage with the cache's share inside the input, even where a gateway reports it apart."""
    cache = usage.cached_tokens + usage.cache_write_tokens
    return replace(usage, input_tokens=max(usage.input_tokens, cache))
