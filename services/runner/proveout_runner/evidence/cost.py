"""What tokens cost, by the user's prices or else by those of genai-prices."""

import functools
import hashlib
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from proveout_protos.model_pb2 import Bill, Price, Usage
from proveout_runner.evidence.listed_prices import RELEASE, WITH_PROVIDER, Listing, find_listing, seller_at

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

    from proveout_common.model_apis.formats.answer import Answer, Billing, Pass

# Dollars per million tokens of input, cache_read, cache_write and output.
_Rates = tuple[float | None, ...]

# After a model's name, it stands for all that is listed for the model, and not only its four base rates.
_IN_FULL = ", all rates"
_USUAL_TERMS = frozenset(
    {"default", "standard", "auto", "on_demand", "unspecified", "global", "not_available"}
)
# With these the usual price is too low, so it is a part of the bill. With others it may be too high.
_DEARER_TERMS = frozenset({"priority", "fast", "ultrafast", "optimized", "us"})


class Charge(NamedTuple):
    """What one request cost."""

    # None if it is unknown.
    dollars: float | None
    # Some of the bill is not in `dollars`.
    is_partial: bool = False
    # The names whose prices it rests on, for `digest`.
    names: frozenset[str] = frozenset()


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
            find_listing("")
            self.loading_time = time.monotonic() - began

    def cost(self, model: str, usage: Usage) -> float | None:
        """A sum of usage in dollars, at base rates. None if none was reported, or some of it has no price."""
        return _at_rates(self._rates(model), usage) if model and _is_reported(usage) else None

    def charge_bills(self, model: str, bills: Sequence[Bill]) -> Charge:
        """Prices the requests that another service made, each by itself."""
        from proveout_common.model_apis.formats.answer import Answer

        return _sum([self.charge(model, Answer.billed(bill), bill.url) for bill in bills])

    def charge(self, model: str, answer: "Answer", url: str = "") -> Charge:
        """Prices one request to `url` that asked for `model`, as its seller would."""
        from proveout_common.model_apis.formats.answer import Pass

        billing, models = answer.billing, _in_order(model, answer.model)
        # The user's prices go by the name that they ask for, which a server need not repeat.
        if own := next(filter(self._own_price, (model, answer.model)), None):
            models = [own]
        elif billing.cost is not None:
            return Charge(billing.cost, not answer.usage_is_final, frozenset(models))
        if not _is_reported(answer.usage):
            return Charge(None, True)
        # The first pass of the model that answered bears the fees of the whole request.
        passes = sorted(billing.passes, key=lambda each: each.model not in ("", answer.model)) or [
            Pass(answer.usage)
        ]
        charges = [
            self._charge_pass(
                models if each.model in ("", answer.model) else [each.model],
                each,
                billing,
                {} if position else billing.extras,
                url,
            )
            for position, each in enumerate(passes)
        ]
        return _sum([*charges, Charge(None, not answer.usage_is_final, frozenset(filter(None, [model])))])

    def digest(self, model: str) -> str:
        """A text that changes with the model's price. A price that varies with the hour is taken at noon."""
        if model not in self._digests:
            noon = datetime.now(UTC).replace(hour=12, minute=0)
            if model.endswith(_IN_FULL):
                self.load()
                self._digests[model] = _full_digest(find_listing(model.removesuffix(_IN_FULL)), noon)
            else:
                rates = self._look_up(model, noon)
                self._digests[model] = " ".join(map(str, rates)) if rates else "none"
        return self._digests[model]

    def _charge_pass(
        self, models: list[str], one: "Pass", billing: "Billing", extras: dict[str, int], url: str
    ) -> Charge:
        names = set(models)
        if rates := self._own_price(models[0]) if models else None:
            dollars = _at_rates(rates, one.usage)
            has_fees = any(not name.endswith("_tokens") for name in extras)
            return Charge(dollars, dollars is None or has_fees, frozenset(names))
        self.load()
        seller = seller_at(url)
        for name in (*(f"{seller}/{model}" for model in models if seller), *models):
            names.add(name)
            if listing := find_listing(name):
                dollars, is_partial = _listed_charge(listing, one, billing.terms, extras)
                base = self.cost(name, one.usage)
                if is_partial or dollars is None or base is None or abs(dollars - base) > 1e-12:
                    names.add(name + _IN_FULL)
                else:
                    dollars = base
                return Charge(dollars, is_partial or seller not in ("", listing.seller.id), frozenset(names))
        return Charge(None, True, frozenset(names))

    def _own_price(self, model: str) -> _Rates | None:
        split = WITH_PROVIDER.fullmatch(model)
        bare = split[2] if split else model
        names = (model, bare, RELEASE.sub("", model), RELEASE.sub("", bare))
        return next((self._own[name] for name in names if name in self._own), None)

    def _look_up(self, model: str, at: datetime | None = None) -> _Rates | None:
        if own := self._own_price(model):
            return own
        self.load()
        listing = find_listing(model)
        return _listed_rates(listing.model.get_prices(at or datetime.now(UTC))) if listing else None


def add_usage(total: Usage, more: Usage) -> None:
    """Adds bucket by bucket. A bucket that neither knows stays unset."""
    for field, tokens in more.ListFields():
        setattr(total, field.name, min(getattr(total, field.name) + tokens, 2**64 - 1))


def _sum(charges: list[Charge]) -> Charge:
    known = [each.dollars for each in charges if each.dollars is not None]
    names = frozenset[str]().union(*(each.names for each in charges))
    return Charge(sum(known) if known else None, any(each.is_partial for each in charges), names)


def _is_reported(usage: Usage) -> bool:
    return any(field.name not in ("reasoning", "requests") for field, _ in usage.ListFields())


def _in_order(asked: str, served: str) -> list[str]:
    """The served model is what is billed. The asked name comes first if it only adds a seller or a region."""
    long, short = (RELEASE.sub("", name).lower().replace(".", "-") for name in (asked, served))
    adds_seller = long != short and long.removesuffix("-v1").endswith(short)
    return list(dict.fromkeys(filter(None, (asked, served) if adds_seller else (served, asked))))


def _at_rates(rates: _Rates | None, usage: Usage) -> float | None:
    if rates is None:
        return None
    total = 0.0
    for tokens, rate in zip(
        (usage.input, usage.cache_read, usage.cache_write, usage.output), rates, strict=True
    ):
        if tokens:
            if rate is None:
                return None
            total += tokens * rate
    return total / 1_000_000


def _rates(
    uncached: float | None, cache_read: float | None, cache_write: float | None, output: float | None
) -> _Rates:
    """The four rates. Cached tokens cost what input does, unless they have a price of their own."""
    cached = (uncached if rate is None else rate for rate in (cache_read, cache_write))
    return (uncached, *cached, output)


def _own_rates(price: Price) -> _Rates:
    given = {field.name: rate for field, rate in price.ListFields()}
    return _rates(*(given.get(name) for name in ("input", "cache_read", "cache_write", "output")))


def _listed_rates(price: "ModelPrice") -> _Rates:
    """The base rates. A step goes by the size of one request, never by that of a sum."""
    rates: tuple[Any, ...] = (
        price.input_mtok,
        price.cache_read_mtok,
        price.cache_write_mtok,
        price.output_mtok,
    )
    return _rates(*(None if rate is None else float(getattr(rate, "base", rate)) for rate in rates))


def _listed_charge(
    listing: Listing, one: "Pass", terms: dict[str, str], extras: dict[str, int]
) -> tuple[float | None, bool]:
    """The dollars of one pass, and whether they are only a part of its bill."""
    import genai_prices

    now, usage = datetime.now(UTC), one.usage
    unusual = {name: term for name, term in terms.items() if term not in _USUAL_TERMS}
    offered = _offers(listing, now) if unusual else []
    unlisted = {term for name, term in unusual.items() if {name: term} not in offered}
    price = listing.model.get_prices(
        now, {name: term for name, term in unusual.items() if term not in unlisted}
    )
    if not unlisted <= _DEARER_TERMS or _at_rates(_listed_rates(price), usage) is None:
        return None, True
    counts = {
        "input_tokens": usage.input + usage.cache_read + usage.cache_write,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_1h_tokens": min(one.cache_write_1h, usage.cache_write),
        "output_tokens": usage.output,
        "output_reasoning_tokens": min(usage.reasoning, usage.output),
    }
    # A kind of token with no price of its own costs what the others do. A fee with none is missing.
    fees = {
        name: count for name, count in extras.items() if getattr(price, f"{name}_kcount", None) is not None
    }
    kinds = {name: count for name, count in extras.items() if name.endswith("_tokens")}
    is_partial = (
        bool(unlisted)
        or len(fees) + len(kinds) < len(extras)
        or (one.cache_write_1h > 0 and price.cache_write_1h_mtok is None)
    )
    for given in (counts | fees | kinds, counts | fees):
        try:
            return float(price.calc_price(genai_prices.Usage(**given))["total_price"]), is_partial
        except ValueError:
            # The counts do not say how much of one kind is also of another, such as audio that was cached.
            is_partial = True
    return None, True


def _offers(listing: Listing, at: datetime) -> list[dict[str, str]]:
    """The terms that have prices of their own. A cloud that resells a model need not keep its maker's."""
    if not any(listing.model is model for model in listing.seller.models):
        return []
    variants = listing.model.price_variants or []
    return [each.when for each in variants if each.constraint is None or each.constraint.active(at)]


def _full_digest(listing: Listing | None, at: datetime) -> str:
    if listing is None:
        return "none"
    prices = [(terms, listing.model.get_prices(at, terms)) for terms in ({}, *_offers(listing, at))]
    listed = [(terms, sorted((k, repr(v)) for k, v in vars(price).items() if v)) for terms, price in prices]
    return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]
