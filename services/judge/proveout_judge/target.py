"""Turns judge settings into the address, key and limits of a call."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import grpc

from proveout_common.allowances import Allowances
from proveout_common.faults import Fault
from proveout_common.model_apis.vendors import guess_vendor
from proveout_common.urls import split_web_url
from proveout_judge.apis import APIS, Api
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT, JudgeSettings


@dataclass(frozen=True)
class Target:
    api: Api
    url: str
    model: str
    key_variable: str
    key: str = field(repr=False)
    max_concurrency: int
    requests_per_minute: float
    timeout: float

    @property
    def address(self) -> str:
        """The URL for messages: without its query, where some gateways take a key."""
        return self.url.partition("?")[0]


def resolve(
    settings: JudgeSettings, environ: Mapping[str, str], allowances: Allowances | None = None
) -> Target:
    """Raises Fault if no call could succeed with these settings."""
    if not settings.model:
        raise _not_configured("No judge model is set. Give `model` under [judge] in proveout.toml.")
    for name in ("max_concurrency", "requests_per_minute", "timeout"):
        if settings.HasField(name) and not 0 < getattr(settings, name) < math.inf:
            raise _not_configured(f"The judge's `{name}` must be a number above 0.")
    if settings.base_url:
        _check_url(settings.base_url)
    api = _api(settings)
    variable = settings.api_key_env or api.vendor.default_key_variable(settings.base_url)
    if allowances:
        allowances.check_endpoint(settings.base_url.strip() or api.vendor.base_url, variable)
    return Target(
        api=api,
        url=api.vendor.url(settings.base_url),
        model=settings.model,
        key_variable=variable,
        key=_key(variable, environ) if variable else "",
        max_concurrency=settings.max_concurrency or 16,
        requests_per_minute=settings.requests_per_minute or math.inf,
        timeout=settings.timeout or 120.0,
    )


def _api(settings: JudgeSettings) -> Api:
    if settings.api:
        if settings.api not in APIS:
            raise _not_configured(f'The judge\'s `api` is "{settings.api}". Use "openai" or "anthropic".')
        return APIS[settings.api]
    return APIS[guess_vendor(settings.base_url, settings.model).name]


def _check_url(url: str) -> None:
    if (parts := split_web_url(url.strip())) is None:
        raise _not_configured("The judge's `base_url` is not a URL. Write it like http://localhost:8080/v1.")
    if "@" in parts.netloc:
        raise _not_configured(
            "The judge's `base_url` holds a password. Name the key's variable in `api_key_env` instead."
        )


def _key(variable: str, environ: Mapping[str, str]) -> str:
    key = environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Za-z_]\w{0,31}|[A-Z_][A-Z0-9_]*", variable):
        raise _not_configured("The judge's `api_key_env` must be the name of a variable, not the key itself.")
    if not key:
        raise Fault(
            "judge-key-missing",
            f"The judge needs a key, and {variable} is not set. Set it in the environment or in .env.",
            scope=FAILURE_SCOPE_EXPERIMENT,
        )
    if not (key.isascii() and key.isprintable()):
        raise Fault(
            "judge-key-rejected",
            f"The judge's key in {variable} has a line break or a non-ASCII character. Copy it again.",
            scope=FAILURE_SCOPE_EXPERIMENT,
        )
    return key


def _not_configured(message: str) -> Fault:
    return Fault("judge-not-configured", message, status=grpc.StatusCode.INVALID_ARGUMENT)
