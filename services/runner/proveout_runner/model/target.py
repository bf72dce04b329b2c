"""What an attempt is made of: one eval, under one experiment's settings, and the fingerprint of the two."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from proveout_common.model_apis.upstream import judge_upstream, plain_headers
from proveout_core import fingerprint
from proveout_protos.model_pb2 import JudgeSettings, Usage
from proveout_protos.worker_pb2 import EvalFunction, ExperimentSpec, SandboxSpec

_DEFAULT_TIMEOUT = 600.0


class Eval(NamedTuple):
    """An eval function, or one row of its cases."""

    id: str
    function: EvalFunction
    # Its position among the function's cases, and the digest of that row.
    case: int
    case_digest: str


@dataclass(frozen=True, slots=True)
class Conditions:
    """The settings that all evals of one function share within one experiment."""

    experiment: ExperimentSpec
    function: EvalFunction
    # None if nothing sets one.
    timeout: float | None
    strict: bool
    sandbox: SandboxSpec | None
    judge: JudgeSettings

    @property
    def time_allowed(self) -> float:
        return self.timeout or _DEFAULT_TIMEOUT


class Basis(NamedTuple):
    """All of a fingerprint but the case's row, as named parts, so that a dry run can say which changed."""

    digest: str
    # "owner/name" → digest. The owner is "eval" or "experiment".
    parts: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Target:
    """One experiment on one eval, as it stands now."""

    eval: Eval
    conditions: Conditions
    basis: Basis
    fingerprint: str


# An attempt's reads are what it turned out to depend on, as keys with digests. The worker reports most of
# them. The runner adds those below.

# It asked a judge, though nothing in its eval's own code showed that it would.
JUDGE_READ = "(judge settings)"


def judge_digest(judge: JudgeSettings) -> str:
    return fingerprint([judge.model, judge.base_url.rstrip("/"), judge.api, *plain_headers(judge)])


def judge_endpoint_key(judge: JudgeSettings) -> str:
    """The read for where the judge's requests go. Empty with no judge, or if its settings hold its URL."""
    return f"(judge endpoint) {judge_upstream(judge).vendor}" if judge.model and not judge.base_url else ""


def price_key(model: str) -> str:
    return f"(price {model})"


def tokens_in(usage: Usage) -> int:
    """All its tokens, as `max_tokens` counts them."""
    return usage.input + usage.cache_read + usage.cache_write + usage.output
