"""Whose fault an attempt's error is, and whether the attempt says anything of its agent."""

from collections.abc import Mapping

from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_ATTEMPT,
    OWNER_AGENT,
    OWNER_EVAL,
    OWNER_INFRASTRUCTURE,
    VERDICT_ERRORED,
    Attempt,
    Error,
    Owner,
)

OWNER_NAMES: Mapping[int, str] = {
    OWNER_AGENT: "agent",
    OWNER_EVAL: "eval",
    OWNER_INFRASTRUCTURE: "infrastructure",
}
# The reason of an eval's outage at a server that the agent may have started, or its reply named.
SOME_SERVER_FAILED = "a server failed"

_ENDPOINT_FAILURES = (
    *("key-missing", "key-rejected", "quota-exhausted", "redirected"),
    *("unreachable", "rate-limited", "stream-broken"),
)
# These codes have one owner wherever they come up. Any other, a user's own included, belongs to whoever
# was at work in that phase.
_OF_THE_INFRASTRUCTURE = frozenset(
    [
        *(f"{party}-{what}" for party in ("model", "agent") for what in _ENDPOINT_FAILURES),
        *("model-unknown", "model-reply-invalid", "invalid-upstream", "no-model", "unknown-agent"),
        *("adapter-failed", "agent-not-found", "agent-unusable", "agent-not-isolated", "agent-mcp-failed"),
        *("judge-not-configured", "judge-key-missing", "judge-key-rejected", "judge-quota-empty"),
        *("judge-model-unknown", "judge-unreachable", "judge-unavailable"),
        *("provider-unavailable", "image-not-found", "image-build-failed", "invalid-sandbox-setting"),
        *("sandbox-create-failed", "sandbox-setup-failed", "sandbox-unschedulable", "sandbox-unavailable"),
        *("sandbox-lost", "sandbox-not-found", "broker-lost", "unknown-user", "verifier-setup-failed"),
        *("worker-unavailable", "setup-lost", "project-changed", "service-draining", "not-allowed"),
        *("disk-full", "io-error", "checksum-mismatch", "out-of-descriptors", "internal"),
    ]
)
_OF_THE_EVAL = frozenset(
    {"eval-raised", "hook-raised", "experiment-setup-failed", "not-awaited", "no-checks"}
    | {"files-unsupported", "no-sandbox", "replay-diverged"}
)
_OF_THE_AGENT = frozenset({"attempt-budget-spent"})
_EVALS_PHASES = frozenset({"eval.setup", "eval.run", "diff", "scoring"})
BEFORE_THE_AGENT = frozenset(
    {"sandbox.queue", "sandbox.create", "sandbox.setup", "ledger.baseline"}
    | {"eval.setup", "agent.setup", "tracing"}
)


def owner_of(error: Error) -> Owner.ValueType:
    """An error's owner: the one that was declared, or else the one that its code and phase give."""
    failure = error.failure_class
    if declared := failure.owner or error.owner:
        return declared
    if error.code in _OF_THE_INFRASTRUCTURE:
        return OWNER_INFRASTRUCTURE
    if error.code in _OF_THE_EVAL:
        return OWNER_EVAL
    if error.code in _OF_THE_AGENT:
        return OWNER_AGENT
    if error.phase == "agent.run":
        is_an_outage = failure.retryable or failure.scope > FAILURE_SCOPE_ATTEMPT
        return OWNER_INFRASTRUCTURE if is_an_outage else OWNER_AGENT
    return OWNER_EVAL if error.phase in _EVALS_PHASES else OWNER_INFRASTRUCTURE


def reached_the_agent(attempt: Attempt) -> bool:
    """Whether an errored attempt got as far as a turn."""
    if attempt.HasField("turns"):
        return attempt.turns > 0
    return attempt.error.phase not in BEFORE_THE_AGENT and attempt.error.code != "experiment-setup-failed"


def is_unknown(attempt: Attempt) -> bool:
    """Whether it errored in a way that says nothing of the agent, so that it might have gone either way.

    An eval's error after a turn is not of that kind: it may be the reply's doing.
    """
    if attempt.verdict != VERDICT_ERRORED:
        return False
    owner = owner_of(attempt.error)
    return owner == OWNER_INFRASTRUCTURE or (owner == OWNER_EVAL and not reached_the_agent(attempt))
