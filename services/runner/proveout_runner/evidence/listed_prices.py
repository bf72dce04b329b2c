"""Finds a model in genai-prices, by the names that vendors, clouds and frameworks give it."""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# Endings that name a release of a model, not another model.
RELEASE = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))?(?:-v\d+:\d+)?(?:\[1m\])?$")
WITH_PROVIDER = re.compile(r"([\w.-]+)[/:](.+)")
# Google's and Amazon's names of resources, and LiteLLM's choice of API.
_RESOURCE = re.compile(
    r"^(?:.*/)?(?:publishers/\w+/)?models/(?=gemini|claude)|^converse/"
    r"|^arn:[\w:-]+:(?:foundation-model|inference-profile)/"
)
# A region, a maker and a model, as in "us.amazon.nova-pro-v1:0".
_BEDROCK = re.compile(r"(?:[a-z-]+\.)?(?P<model>[a-z][a-z\d]+\.[a-z][\w.:-]+)")
_BEDROCK_VERSION = re.compile(r"(?:-v\d+(?::\d+)?|-\d+:\d+)(?::\d+k)?$")
_GEMINI_RELEASE = re.compile(r"-(?:00\d|preview-\d\d-(?:\d\d|\d{4}))$")
# As LiteLLM, LangChain and Pydantic AI name providers.
_PROVIDER_NAMES = {
    **dict.fromkeys(
        ("vertex_ai", "google_genai", "google_vertexai", "google-gla", "google-vertex"), "google"
    ),
    **dict.fromkeys(("azure_ai", "azure_openai"), "azure"),
    "bedrock_converse": "aws",
}


class Listing(NamedTuple):
    seller: "Provider"
    model: "ModelInfo"


@functools.lru_cache(maxsize=1024)
def find_listing(model: str) -> Listing | None:
    """The model of this name. Unless the name has a seller in front, it is sold by its maker."""
    for seller, name in _candidates(model.lower()):
        listed = seller.find_model(name, all_providers=_providers())
        if listed is not None and _names_exactly(name, listed):
            return Listing(seller, listed)
    return None


@functools.lru_cache(maxsize=256)
def seller_at(url: str) -> str:
    """The id of the provider whose API this is, or ""."""
    return next((provider.id for provider in _providers() if re.match(provider.api_pattern, url)), "")


def _providers() -> "list[Provider]":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def _candidates(model: str) -> "Iterator[tuple[Provider, str]]":
    providers, name = _providers(), _RESOURCE.sub("", model)
    split = WITH_PROVIDER.fullmatch(model)
    prefix = _PROVIDER_NAMES.get(split[1], split[1]) if split else ""
    named = [p for p in providers if prefix in (p.id, *_spellings(p.provider_match))]
    yield from ((p, model) for p in providers if p.model_match and p.model_match.is_match(model))
    if split and named:
        yield from ((p, _RESOURCE.sub("", split[2])) for p in named)
    elif _BEDROCK.fullmatch(name):
        yield from ((p, name) for p in providers if p.id == "aws")
    elif name.startswith("text-embedding-"):
        yield from ((p, name) for p in providers if p.id == "openai")
    elif name != model:
        yield from _candidates(name)


def _names_exactly(name: str, listed: "ModelInfo") -> bool:
    """Whether a name is the listed model's own.

    The library also matches by prefix, which would price "claude-sonnet-4-5-mine" as another model.
    """
    names = {name, RELEASE.sub("", name)}
    if name.startswith("gemini"):
        names.add(_GEMINI_RELEASE.sub("", name))
    elif bedrock := _BEDROCK.fullmatch(name):
        for each in (name, bedrock["model"], f"regional.{bedrock['model']}"):
            names |= {each, RELEASE.sub("", each), _BEDROCK_VERSION.sub("", each)}
    if not names.isdisjoint((listed.id.lower(), *_spellings(listed.match))):
        return True
    patterns = (clause.regex for clause in _clauses(listed.match) if hasattr(clause, "regex"))
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def _spellings(match: object) -> Iterator[str]:
    for clause in _clauses(match):
        for kind in ("equals", "starts_with", "contains", "ends_with"):
            if hasattr(clause, kind):
                yield getattr(clause, kind).lower()


def _clauses(match: object) -> Iterator[Any]:
    if hasattr(match, "or_"):
        for clause in match.or_:
            yield from _clauses(clause)
    else:
        yield match
