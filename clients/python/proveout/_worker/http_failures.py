"""The built-in classifier. It knows HTTP clients' errors by their shape, so that it imports none of them.

It never has a turn sent again: nothing shows what a function did before it raised.
"""

import contextlib
import errno
from typing import Any, Literal

from proveout._sdk.errors import FailureClass
from proveout._worker.classification import deliberate_causes
from proveout_common.model_apis.bodies import dig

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
    "ConnectTimeoutError",
    "ConnectionRefusedError",
    "EndpointConnectionError",
    "NewConnectionError",
    "PoolTimeout",
    "ProxyError",
    "SSLError",
    "gaierror",
}
_OF_THE_HOST = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "full disk"),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), "too many open files"),
    **dict.fromkeys((errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH), "no connection"),
}
# A stream that has begun with HTTP 200 can only give its error in the body.
_STATUS_OF_TYPE = {"overloaded_error": 529, "api_error": 500, "server_error": 500, "rate_limit_error": 429}
_EMPTY_QUOTA = ("insufficient_quota", "exceeded your current quota", "credit balance is too low")


def classify_outage(exception: BaseException) -> FailureClass | None:
    """The class of an error that is the infrastructure's. None for any other."""
    for cause in deliberate_causes(exception):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, OSError) and cause.errno in _OF_THE_HOST:
            return _outage(_OF_THE_HOST[cause.errno])
        if kinds & _BROKE_MIDWAY:
            return _outage("broken stream")
        if kinds & _NEVER_CONNECTED:
            return _outage("no connection")
        if (status := _status(cause)) is not None:
            return _classify_status(status, cause)
    return None


def _classify_status(status: int, error: BaseException) -> FailureClass | None:
    if status == 401:
        return _outage("key refused", "experiment")
    if status == 402 or (status in (400, 403, 429) and any(sign in _body(error) for sign in _EMPTY_QUOTA)):
        return _outage("empty quota", "experiment")
    if status == 429:
        return _outage("rate limit")
    return _outage("server error") if status >= 500 or status == 408 else None


def _outage(reason: str, scope: Literal["attempt", "experiment"] = "attempt") -> FailureClass:
    return FailureClass(reason=reason, scope=scope, owner="infrastructure")


def _get(holder: object, *names: str) -> Any:
    """Follows attributes. A client's properties raise when a response was never read."""
    try:
        for name in names:
            holder = getattr(holder, name)
    except Exception:
        return None
    return holder


def _status(error: BaseException) -> int | None:
    body, response = _get(error, "body"), _get(error, "response")
    statuses = (
        *(_get(error, "status_code"), _get(response, "status_code"), _get(error, "status")),
        dig(response, "ResponseMetadata", "HTTPStatusCode"),
        _STATUS_OF_TYPE.get(str(dig(body, "error", "type") or dig(body, "type"))),
    )
    return next((status for status in statuses if isinstance(status, int) and 300 <= status < 600), None)


def _body(error: BaseException) -> str:
    parts = [error.args, _get(error, "code"), _get(error, "body"), _get(error, "response", "text")]
    # urllib leaves the body unread. Only one of known length can be read without waiting on the server.
    length = _get(error, "fp", "length")
    if isinstance(length, int):
        with contextlib.suppress(Exception):
            parts.append(_get(error, "fp").peek(length))
    return repr(parts).lower()
