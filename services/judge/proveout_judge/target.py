"""Turns judge settings into the address, key and limits of a call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import grpc

from proveout_common.model_apis import upstream
from proveout_common.rpc.faults import Fault
from proveout_common.serving.allowances import Allowances
from proveout_common.text.i18n import N_
from proveout_judge.apis import APIS, Api
from proveout_protos.model_pb2 import JudgeSettings


@dataclass(frozen=True)
class Target:
    """Where a judge's request goes, with its key and limits."""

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
    """Makes the Target for some settings. Raises Fault if no call could succeed with them."""
    if not settings.model:
        raise _not_configured(N_("No judge model is set. Give `model` under [judge] in proveout.toml."))
    for name in ("max_concurrency", "requests_per_minute", "timeout"):
        if settings.HasField(name) and not 0 < getattr(settings, name) < math.inf:
            raise _not_configured(N_("The judge's `{name}` must be a number above 0.").format(name=name))
    where = upstream.judge_upstream(settings)
    destination = upstream.resolve(where, environ, allowances, "judge")
    api = APIS[where.vendor]
    return Target(
        api=api,
        url=destination.chat_url(api.vendor),
        model=settings.model,
        key_variable=destination.key_variable,
        key=destination.key,
        max_concurrency=settings.max_concurrency or 16,
        requests_per_minute=settings.requests_per_minute or math.inf,
        timeout=settings.timeout or 120.0,
    )


def _not_configured(message: str) -> Fault:
    return Fault("judge-not-configured", message, status=grpc.StatusCode.INVALID_ARGUMENT)
