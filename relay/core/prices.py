"""Works out a run's cost: as its harness reports it, or from the settings' prices, or from list prices."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from relay.core.log_totals import excess
from relay.core.matching import Patterns, Selector, fits
from relay.core.model import Run
from relay.core.usage import Consumption
from relay.dialects.facts import COUNT_MAX, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Publishers can send any model name, so the caches need a bound.
LOOKUPS_KEPT_MAX = 4096

PerMillion = Annotated[float, Meta(ge=0, le=COUNT_MAX)]


class Price(Selector, kw_only=True):
    """USD per million tokens. Cached tokens count as input, and cost the same unless priced apart."""

    dialect: Patterns | None = None
    model: Patterns | None = None
    input: PerMillion
    output: PerMillion
    cache_read: PerMillion | None = None
    cache_write: PerMillion | None = None

    def applies(self, run: Run, model: str) -> bool:
        # A price for an agent's dialect also applies to its `-log` dialect.
        dialects = (run.dialect or "relay", run.dialect.removesuffix("-log") or "relay")
        return (
            any(fits(self.dialect, dialect) for dialect in dialects)
            and (self.model is None or (bool(model) and fits(self.model, model)))
            and self.selects(run.owner, run.labels)
        )

    def of(self, usage: Usage) -> float:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + usage.output_tokens * self.output
            + read * (self.input if self.cache_read is None else self.cache_read)
            + written * (self.input if self.cache_write is None else self.cache_write)
        ) / 1e6


class Cost(Struct, frozen=True):
    usd: float | None
    estimated: bool = False
    # Some tokens have no price, so `usd` is a lower bound.
    partial: bool = False


def cost_of(run: Run, used: Consumption, prices: Sequence[Price]) -> Cost:
    """Price `used`, which is this run's consumption now or at some earlier time."""
    usd, estimated, partial = used.usage.usd, False, False
    for model, usage in _unpaid(used):
        model = model or run.labels.get("model", "")
        price = next((price for price in prices if price.applies(run, model)), None)
        if price := price or (list_price(model, run.started_at[:13]) if model else None):
            usd, estimated = round((usd or 0) + price.of(usage), 9), True
        else:
            partial = True
    return Cost(usd, estimated, partial and usd is not None)


def _unpaid(used: Consumption) -> list[tuple[str, Usage]]:
    """Return the usage, by model, that the harness's reported cost does not cover."""
    if used.usage.usd is not None:
        # A log may have more usage after the last total that its agent wrote.
        overtaken = used.stated.usd == used.usage.usd and used.stated.tokens
        parts = [(used.model, excess(used.usage, used.stated))] if overtaken else []
    elif used.models:
        unnamed = used.usage
        for usage in used.models.values():
            unnamed = excess(unnamed, usage)
        parts = [*used.models.items(), ("", unnamed)]
    else:
        parts = [(used.model, used.usage)]
    return [(model, usage) for model, usage in parts if usage.tokens]


@lru_cache(LOOKUPS_KEPT_MAX)
def list_price(model: str, hour: str) -> Price | None:
    """Look a model up in genai-prices' table. `hour` is in UTC, such as `2026-03-02T09`.

    The base tier is used. Higher tiers are for single calls with long prompts, and we only have sums of
    calls.
    """
    if not (known := _find_model(model.lower())):
        return None
    listed = known.get_prices(datetime.fromisoformat(f"{hour}:00Z"))
    rates = (listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok)
    input, output, read, write = (None if r is None else float(getattr(r, "base", r)) for r in rates)  # type: ignore[arg-type]
    if input is None:
        return None
    return Price(input=input, output=output or 0, cache_read=read, cache_write=write)


@lru_cache(LOOKUPS_KEPT_MAX)
def _find_model(name: str) -> "ModelInfo | None":
    """Find a model without the library's own search, whose cache of names has no bound."""
    # Imported late: loading takes a third of a second and 15 MB.
    from genai_prices.data import providers

    # Bedrock writes `region.maker.model`, and gateways write `maker/model`.
    on_bedrock, name = "anthropic." in name, name.rpartition("/")[2]
    for provider in providers:
        if (
            provider.id == "aws"
            if on_bedrock
            else provider.model_match and provider.model_match.is_match(name)
        ):
            return provider.find_model(name, all_providers=providers)
    return None
