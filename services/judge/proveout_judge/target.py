"""Turns judge settings into the address, key and limits of a call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import grpc

from proveout_common.model_apis.client import Client
from proveout_common.rpc.faults import Fault
from proveout_common.serving.allowances import Allowances
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import JudgeSettings


class Limits(NamedTuple):
    """Those of the settings. None where there is none."""

    max_concurrency: int | None
    requests_per_minute: float | None
    timeout: float


@dataclass(frozen=True)
class Target:
    """Where a judge's request goes, with its key and limits."""

    client: Client
    limits: Limits

    @property
    def model(self) -> str:
        return self.client.model

    @property
    def address(self) -> str:
        return self.client.address

    @property
    def key_variable(self) -> str:
        return self.client.destination.key_variable


def resolve(
    settings: JudgeSettings, environ: Mapping[str, str], allowances: Allowances | None = None
) -> Target:
    """Makes the Target for some settings. Raises Fault if no call could succeed with them."""
    if not settings.model:
        raise _not_configured(N_("No judge model is set. Give `model` under [judge] in proveout.toml."))
    for name in ("max_concurrency", "requests_per_minute", "timeout"):
        if settings.HasField(name) and not 0 < getattr(settings, name) < math.inf:
            raise _not_configured(N_("The judge's `{name}` must be a number above 0.").format(name=name))
    if allowances:
        allowances.check_headers(settings.headers)
    limits = Limits(
        settings.max_concurrency or None, settings.requests_per_minute or None, settings.timeout or 120.0
    )
    return Target(Client.of(settings.model, settings, environ, allowances), limits)


def _not_configured(message: str) -> Fault:
    return Fault("judge-not-configured", message, status=grpc.StatusCode.INVALID_ARGUMENT)
