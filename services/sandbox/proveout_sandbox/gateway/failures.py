"""What can go wrong with an exchange, each with its code and its class."""

from proveout_common.model_apis.rejections import Cause, Rejection
from proveout_common.model_apis.upstream import Destination
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_ATTEMPT, OWNER_INFRASTRUCTURE, Error
from proveout_sandbox import faults

_LONGEST_DETAIL = 1000


def rejected(rejection: Rejection, destination: Destination, *, begun: bool) -> Error:
    cause = rejection.cause
    words = {
        "address": destination.address,
        "variable": destination.key_variable,
        "detail": rejection.detail[:_LONGEST_DETAIL],
    }
    if cause is Cause.KEY:
        if destination.key:
            message = N_(
                "The model API at {address} rejected the key in {variable} ({detail}). Check that key."
            )
        else:
            message = N_(
                "The model API at {address} wants a key ({detail}). Name its variable in api_key_env."
            )
        return faults.halting("model-key-rejected", message.format(**words)).error
    if cause is Cause.QUOTA:
        message = N_("The quota at {address} is used up ({detail}). Add credit, then run again.")
        return faults.halting("model-quota-exhausted", message.format(**words)).error
    message = N_("The model API at {address} answered with an error ({detail}).").format(**words)
    code = "model-rate-limited" if cause is Cause.RATE_LIMIT else "model-error"
    error = _error(code, message, retryable=cause in (Cause.RATE_LIMIT, Cause.TRANSIENT) and not begun)
    if cause is Cause.TRANSIENT:
        error.owner = OWNER_INFRASTRUCTURE
    if rejection.retry_after is not None:
        error.failure_class.retry_after = rejection.retry_after
    return error


def redirected(destination: Destination, status: int) -> Error:
    message = N_(
        "The model API at {address} answered with a redirect (HTTP {status}), which is never followed. "
        "Set base_url to the address that it redirects to."
    )
    error = _error("model-error", message.format(address=destination.address, status=status))
    error.owner = OWNER_INFRASTRUCTURE
    return error


def unreachable(destination: Destination, detail: str) -> Error:
    message = N_("The model API at {address} cannot be reached ({detail}). Check base_url and the network.")
    words = message.format(address=destination.address, detail=detail[:_LONGEST_DETAIL])
    return _error("model-unreachable", words, retryable=True)


def broken(destination: Destination, detail: str) -> Error:
    message = N_("The answer from {address} broke off midway ({detail}).")
    words = message.format(address=destination.address, detail=detail[:_LONGEST_DETAIL])
    return _error("model-stream-broken", words)


def abandoned() -> Error:
    return _error("model-request-abandoned", N_("The request was given up before its answer had ended."))


def _error(code: str, message: str, *, retryable: bool = False) -> Error:
    return Fault(code, message, scope=FAILURE_SCOPE_ATTEMPT, retryable=retryable).error
