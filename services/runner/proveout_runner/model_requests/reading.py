"""Reads what came of a request: the answer in it, whether it was paid for, and its error."""

from typing import NamedTuple

from proveout_common.model_apis.bodies import decode
from proveout_common.model_apis.formats.answer import Answer
from proveout_common.model_apis.formats.reading import Meter
from proveout_common.model_apis.rejections import Cause, Rejection, classify
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.truncation import start_of
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_ATTEMPT,
    FAILURE_SCOPE_EXPERIMENT,
    OWNER_INFRASTRUCTURE,
    Error,
)
from proveout_protos.requests_pb2 import ENDING_ABANDONED, ENDING_WHOLE, ModelRequest, ModelResponse

_LONGEST_DETAIL = 1000


class Reading(NamedTuple):
    """What a response amounts to."""

    answer: Answer
    # None if it was answered in full.
    error: Error | None
    # The server turned it down, or never got it, so nothing was paid.
    is_free: bool


def read(request: ModelRequest, response: ModelResponse) -> Reading:
    status, address = response.status, request.url.partition("?")[0]
    if status >= 400:
        rejection = classify(status, response.headers, response.body)
        return unsent(_rejected(rejection, request, address, begun=False))
    if status >= 300:
        message = N_(
            "The model API at {address} answered with a redirect (HTTP {status}), which is never followed. "
            "Set base_url to the address that it redirects to."
        )
        error = _error("model-error", message.format(address=address, status=status))
        error.owner = OWNER_INFRASTRUCTURE
        return unsent(error)
    meter = Meter(request.api, response.headers.get("content-type", ""))
    meter.feed(response.body)
    # The start of a document is no error of the server's, though it is not JSON.
    if (response.ending == ENDING_WHOLE and not response.is_cut) or decode(response.body) is not None:
        meter.end()
    answer = meter.answer
    answer.has_gap |= response.is_cut
    if refusal := answer.rejection():
        begun = answer.begun or bool(answer.usage.ListFields())
        return Reading(answer, _rejected(refusal, request, address, begun=begun), not begun)
    if answer.stopped or answer.ended or response.is_cut:
        return Reading(answer, None, False)
    if response.ending == ENDING_ABANDONED:
        return Reading(answer, abandoned(), response.is_unsent)
    words = {"address": address, "detail": start_of(response.problem, _LONGEST_DETAIL) or "no last event"}
    if response.is_unsent:
        message = N_(
            "The model API at {address} cannot be reached ({detail}). Check base_url and the network."
        )
        return unsent(_error("model-unreachable", message.format(**words), retryable=True))
    message = N_("The answer from {address} broke off midway ({detail}).")
    return Reading(answer, _error("model-stream-broken", message.format(**words)), False)


def unsent(error: Error) -> Reading:
    """For a request that no model began on."""
    return Reading(Answer(), error, True)


def abandoned() -> Error:
    return _error("model-request-abandoned", N_("The request was given up before its answer had ended."))


def _rejected(rejection: Rejection, request: ModelRequest, address: str, *, begun: bool) -> Error:
    cause = rejection.cause
    words = {
        "address": address,
        "variable": request.key_variable,
        "detail": start_of(rejection.detail, _LONGEST_DETAIL),
    }
    if cause is Cause.KEY:
        if not request.key_digest:
            message = N_(
                "The model API at {address} wants a key ({detail}). Name its variable in api_key_env."
            )
        elif request.key_variable:
            message = N_(
                "The model API at {address} rejected the key in {variable} ({detail}). Check that key."
            )
        else:
            message = N_("The model API at {address} rejected the agent's key ({detail}). Check that key.")
        return Fault("model-key-rejected", message.format(**words), scope=FAILURE_SCOPE_EXPERIMENT).error
    if cause is Cause.QUOTA:
        message = N_("The quota at {address} is used up ({detail}). Add credit, then run again.")
        return Fault("model-quota-exhausted", message.format(**words), scope=FAILURE_SCOPE_EXPERIMENT).error
    message = N_("The model API at {address} answered with an error ({detail}).").format(**words)
    code = "model-rate-limited" if cause in (Cause.RATE_LIMIT, Cause.OVER_LIMIT) else "model-error"
    error = _error(code, message, retryable=cause in (Cause.RATE_LIMIT, Cause.TRANSIENT) and not begun)
    if cause is Cause.TRANSIENT:
        error.owner = OWNER_INFRASTRUCTURE
    if rejection.retry_after is not None:
        error.failure_class.retry_after = rejection.retry_after
    return error


def _error(code: str, message: str, *, retryable: bool = False) -> Error:
    return Fault(code, message, scope=FAILURE_SCOPE_ATTEMPT, retryable=retryable).error
