"""What tokens cost, by the user's prices or else by those of genai-prices."""

import functools
import re
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from proveout_protos.model_pb2 import Price, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

    from proveout_common.model_apis.formats.answer import Answer

# Dollars per million tokens of input, cache_read, cache_write and output.
_Rates = tuple[float | None, ...]

# Endings that name a release of a model, not another model.
_RELEASE = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))?(?:-v\d+:\d+)?(?:\[1m\])?$")
_PROVIDER = re.compile(r"([\w.-]+)[/:](.+)")


class Charge(NamedTuple):
    """What one request cost."""

    # None if it is unknown.
    dollars: float | None
    # The bill may differ: some of the usage, or of its terms, has no known price.
    is_partial: bool = False


class PriceTable:
    """Prices usage. It never goes to the network, and looks each model up once."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._own = {name: _own_rates(price) for name, price in prices.items()}
        self._rates = functools.lru_cache(maxsize=1024)(self._look_up)
        self._digests: dict[str, str] = {}
        # How long loading the listed prices held up the loop. None until they are loaded.
        self.loading_time: float | None = None

    def load(self) -> None:
        """Loads the listed prices. That blocks for up to a second, so it is done before any turn is timed."""
        if self.loading_time is None:
            began = time.monotonic()
            _listed_model("")
            self.loading_time = time.monotonic() - began

    def cost(self, model: str, usage: Usage) -> float | None:
        """The usage in dollars. None if none was reported, or if some of its tokens have no price."""
        if not model or not any(field.name != "reasoning" for field, _ in usage.ListFields()):
            return None
        rates = self._rates(model)
        if rates is None:
            return None
        total = 0.0
        counts = (usage.input, usage.cache_read, usage.cache_write, usage.output)
        for tokens, rate in zip(counts, rates, strict=True):
            if tokens:
                if rate is None:
                    return None
                total += tokens * rate
        return total / 1_000_000

    def charge(self, model: str, answer: "Answer", url: str = "") -> Charge:
        """Prices one request to `url` that asked for `model`."""
        costs = (self.cost(name, answer.usage) for name in (answer.model, model))
        dollars = next((cost for cost in costs if cost is not None), None)
        return Charge(dollars, dollars is None or not answer.usage_is_final)

    def digest(self, model: str) -> str:
        """A text that changes with the model's price. A price that varies with the hour is taken at noon."""
        if model not in self._digests:
            rates = self._look_up(model, datetime.now(UTC).replace(hour=12, minute=0))
            self._digests[model] = " ".join(map(str, rates)) if rates else "none"
        return self._digests[model]

    def _look_up(self, model: str, at: datetime | None = None) -> _Rates | None:
        split = _PROVIDER.fullmatch(model)
        bare = split[2] if split else model
        for name in (model, bare, _RELEASE.sub("", model), _RELEASE.sub("", bare)):
            if name in self._own:
                return self._own[name]
        self.load()
        return _listed_rates(model.lower(), at or datetime.now(UTC))


def add_usage(total: Usage, more: Usage) -> None:
    """Adds bucket by bucket. A bucket that neither knows stays unset."""
    for field, tokens in more.ListFields():
        setattr(total, field.name, min(getattr(total, field.name) + tokens, 2**64 - 1))


def _rates(
    uncached: float | None, cache_read: float | None, cache_write: float | None, output: float | None
) -> _Rates:
    """The four rates. Cached tokens cost what input does, unless they have a price of their own."""
    cached = (uncached if rate is None else rate for rate in (cache_read, cache_write))
    return (uncached, *cached, output)


def _own_rates(price: Price) -> _Rates:
    given = {field.name: rate for field, rate in price.ListFields()}
    return _rates(*(given.get(name) for name in ("input", "cache_read", "cache_write", "output")))


def _listed_rates(model: str, at: datetime) -> _Rates | None:
    listed = _listed_model(model)
    if listed is None:
        return None
    price = listed.get_prices(at)
    rates: tuple[Any, ...] = (
        price.input_mtok,
        price.cache_read_mtok,
        price.cache_write_mtok,
        price.output_mtok,
    )
    # A tier goes by the size of one request, and a turn's usage is the sum of many: take the base rate.
    return _rates(*(None if rate is None else float(getattr(rate, "base", rate)) for rate in rates))


def _listed_model(model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers
    candidates = [(p, model) for p in providers if p.model_match and p.model_match.is_match(model)]
    if split := _PROVIDER.fullmatch(model):
        candidates += [(p, split[2]) for p in providers if split[1] in (p.id, *_spellings(p.provider_match))]
    for provider, name in candidates:
        listed = provider.find_model(name, all_providers=providers)
        if listed is not None and _names_exactly(name, listed):
            return listed
    return None


def _names_exactly(name: str, listed: "ModelInfo") -> bool:
    """Whether a name is the listed model's own.

    The library also matches by prefix, which would price "claude-sonnet-4-5-mine" as another model.
    """
    names = {name, _RELEASE.sub("", name)}
    if not names.isdisjoint((listed.id.lower(), *_spellings(listed.match))):
        return True
    patterns = (clause.regex for clause in _clauses(listed.match) if hasattr(clause, "regex"))
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def _spellings(match: object) -> Iterator[str]:
    for clause in _clauses(match):
        for kind in ("equals", "starts_with", "contains"):
            if hasattr(clause, kind):
                yield getattr(clause, kind).lower()


def _clauses(match: object) -> Iterator[Any]:
    if hasattr(match, "or_"):
        for clause in match.or_:
            yield from _clauses(clause)
    else:
        yield match
