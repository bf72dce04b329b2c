"""The built-in classifier. It knows HTTP clients' errors by their shape, so that it imports none of them.

It never has a turn sent again: nothing shows what a function did before it raised.
"""

import contextlib
import errno
import json
from typing import Any, Literal

from proveout._sdk.errors import FailureClass
from proveout._worker.classification import deliberate_causes
from proveout_common.model_apis.bodies import dig
from proveout_common.model_apis.rejections import Cause, classify
from proveout_common.results.owners import SOME_SERVER_FAILED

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
# Their clients raise these before any request, with no class to tell them by.
_NO_KEY = ("The api_key client option must be set", "Missing credentials", "Could not resolve authentication")
_MODEL_CLIENTS = {"openai", "anthropic"}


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
        if kinds & {"OpenAIError", "TypeError"} and any(words in repr(cause.args) for words in _NO_KEY):
            return _outage("no key", "experiment")
        if (status := _status(cause)) is not None:
            return _classify_status(status, cause)
    return None


def classify_evals_outage(exception: BaseException) -> FailureClass | None:
    """The same for an eval or a hook. It halts nothing, since the server may be one agent's own."""
    if (outage := classify_outage(exception)) is None:
        return None
    is_a_models = any(map(_is_a_model_clients, deliberate_causes(exception)))
    return _outage(outage.reason if is_a_models else SOME_SERVER_FAILED)


def _classify_status(status: int, error: BaseException) -> FailureClass | None:
    cause = classify(status, {}, _body(error)).cause
    if cause is Cause.QUOTA:
        return _outage("empty quota", "experiment")
    if cause is Cause.KEY and status != 403:
        return _outage("key refused", "experiment")
    if cause is Cause.RATE_LIMIT:
        return _outage("rate limit")
    if status >= 500 or status == 408:
        return _outage("server error")
    # Any other client may be a tool's, and the address the agent's own choice.
    lacks_access = cause in (Cause.KEY, Cause.MODEL) and _is_a_model_clients(error)
    return _outage("no access to the model") if lacks_access else None


def _is_a_model_clients(error: BaseException) -> bool:
    return any(kind.__module__.partition(".")[0] in _MODEL_CLIENTS for kind in type(error).__mro__)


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
        # A router's error inside a 200. LangChain raises it as a ValueError.
        *(dig(body, "code"), dig(error.args, 0, "code")),
        _STATUS_OF_TYPE.get(str(dig(body, "error", "type") or dig(body, "type"))),
    )
    return next((status for status in statuses if isinstance(status, int) and 300 <= status < 600), None)


def _body(error: BaseException) -> bytes:
    if isinstance(text := _get(error, "response", "text"), str):
        return text.encode(errors="replace")
    with contextlib.suppress(Exception):
        # urllib leaves the body unread. Only one of known length can be read without waiting on the server.
        if isinstance(length := _get(error, "fp", "length"), int):
            return bytes(_get(error, "fp").peek(length))
        body = _get(error, "body") or dig(error.args, 0)
        return json.dumps(body if isinstance(body, dict) else {"message": str(error)}, default=str).encode()
    return b""
