"""The built-in classifier. It knows HTTP clients' errors by their shape, so that it imports none of them."""

import contextlib
from typing import Any

from proveout._sdk.errors import FailureClass
from proveout._worker.classification import deliberate_causes

# The request had been sent, so the other side may have begun on it.
_BROKE_MIDWAY = {
    "BrokenPipeError",
    "ChunkedEncodingError",
    "ClientPayloadError",
    "ConnectionAbortedError",
    "ConnectionResetError",
    "IncompleteRead",
    "ProtocolError",
    "ReadError",
    "ReadTimeout",
    "ReadTimeoutError",
    "ServerDisconnectedError",
    "WriteError",
    "WriteTimeout",
}
_NEVER_CONNECTED = {
    "ClientConnectorError",
    "ConnectError",
    "ConnectTimeout",
    "ConnectionRefusedError",
    "NewConnectionError",
}
_EMPTY_QUOTA = ("insufficient_quota", "exceeded your current quota", "credit balance is too low")


def classify_http_failure(exception: BaseException) -> FailureClass | None:
    for cause in deliberate_causes(exception):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if kinds & _BROKE_MIDWAY:
            return FailureClass(reason="broken stream")
        if kinds & _NEVER_CONNECTED:
            return FailureClass(retryable=True, reason="no connection")
        if (status := _status(cause)) is not None:
            return _classify_status(status, cause)
    return None


def _classify_status(status: int, error: BaseException) -> FailureClass | None:
    if status == 401:
        return FailureClass(scope="experiment", reason="key refused")
    if status == 402 or (status in (400, 403, 429) and any(sign in _body(error) for sign in _EMPTY_QUOTA)):
        return FailureClass(scope="experiment", reason="empty quota")
    if status == 429:
        return FailureClass(retryable=True, reason="rate limit", retry_after=_retry_after(error))
    return None


def _get(holder: object, *names: str) -> Any:
    """Follows attributes. A client's properties raise when a response was never read."""
    try:
        for name in names:
            holder = getattr(holder, name)
    except Exception:
        return None
    return holder


def _status(error: BaseException) -> int | None:
    for status in (_get(error, "status_code"), _get(error, "response", "status_code"), _get(error, "status")):
        if isinstance(status, int) and 100 <= status < 600:
            return status
    return None


def _body(error: BaseException) -> str:
    parts = [error.args, _get(error, "code"), _get(error, "body"), _get(error, "response", "text")]
    # urllib leaves the body unread. Only one of known length can be read without waiting on the server.
    length = _get(error, "fp", "length")
    if isinstance(length, int):
        with contextlib.suppress(Exception):
            parts.append(_get(error, "fp").peek(length))
    return repr(parts).lower()


def _retry_after(error: BaseException) -> float | None:
    from proveout_common.model_apis.retry_after import retry_after

    try:
        given = _get(error, "response", "headers") or _get(error, "headers") or {}
        headers = {str(name).lower(): str(value) for name, value in given.items()}
    except Exception:
        return None
    return retry_after(headers)
