"""The keys that choose a judge, in [judge] and in an eval's `judge` argument."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from proveout._project import arguments
from proveout._project.arguments import DeclarationError


def _url(name: str, value: object) -> str:
    url = arguments.text(name, value)
    if not re.fullmatch(r"https?://[^\s/]\S*", url, re.IGNORECASE):
        raise arguments.wrong(name, "a URL that starts with http:// or https://", value)
    return url


def _variable(name: str, value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value):
        # The value is not shown: the usual mistake is to put the key itself here.
        raise DeclarationError(
            f"{name} must be the name of the variable that holds the key, such as OPENAI_API_KEY.", name
        )
    return value


def _api(name: str, value: object) -> str:
    if value not in ("openai", "anthropic"):
        raise arguments.wrong(name, '"openai" or "anthropic"', value)
    return str(value)


JUDGE_KEYS: dict[str, Callable[[str, object], Any]] = {
    "model": arguments.text,
    "base_url": _url,
    "api_key_env": _variable,
    "api": _api,
    "max_concurrency": arguments.count,
    "requests_per_minute": arguments.positive,
    "timeout": arguments.positive,
}


def judge_settings(name: str, value: object) -> dict[str, Any]:
    """The fields of a JudgeSettings, from a model's name or a mapping."""
    if isinstance(value, str):
        return {"model": arguments.text(name, value)}
    if not isinstance(value, Mapping):
        raise arguments.wrong(name, "a model's name or a mapping of [judge] keys", value)
    for key in value:
        if key not in JUDGE_KEYS:
            raise DeclarationError(
                arguments.unknown_name(f"{name} has no key {key!r}.", key, JUDGE_KEYS), name
            )
    return {key: JUDGE_KEYS[key](f"{name}[{key!r}]", item) for key, item in value.items()}
