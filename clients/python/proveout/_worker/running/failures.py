"""Describes what the user's code raised, and classifies it: whose it is, how far it reaches, if to retry.

The first answer wins: the exception's own `failure_class`, the user's classifiers, then `classify_outage`.
"""

import contextlib
import dis
import errno
import inspect
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from proveout._sdk.errors import (
    AttemptError,
    EvalFatalError,
    ExperimentFatalError,
    FailureClass,
    carried_error,
)
from proveout._sdk.wire import shorten, wire_text
from proveout._worker.running.user_code import UserCode, stack_of_traceback
from proveout_common.matching.previews import preview
from proveout_common.model_apis.bodies import dig
from proveout_common.model_apis.rejections import Cause, classify
from proveout_common.results.owners import SOME_SERVER_FAILED
from proveout_common.text.i18n import N_, rewritten
from proveout_common.text.templates import add_text, new_error
from proveout_protos import model_pb2
from proveout_protos.model_pb2 import Error, SourceLine

# The reasons of the outages at which a request did not reach its server, or was turned away.
NO_CONNECTION, RATE_LIMIT = "no connection", "rate limit"

_MOST_CAUSES = 5
_LONGEST_MESSAGE = 64 * 1024
_LONGEST_CAUSE = 2000

_DEEPEST_CAUSE = 20

Classifier = Callable[[Any], object]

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
    **dict.fromkeys((errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH), NO_CONNECTION),
}
# A stream that has begun with HTTP 200 can only give its error in the body.
_STATUS_OF_TYPE = {"overloaded_error": 529, "api_error": 500, "server_error": 500, "rate_limit_error": 429}
# Their clients raise these before any request, with no class to tell them by.
_NO_KEY = ("The api_key client option must be set", "Missing credentials", "Could not resolve authentication")
_MODEL_CLIENTS = {"openai", "anthropic"}


def describe(exception: BaseException, code: str, user_code: UserCode) -> Error:
    """An exception as an Error, in the user's own frames. `code` is used unless it has one of its own."""
    stacks = (stack_of_traceback(cause.__traceback__) for cause in deliberate_causes(exception))
    stack = next((stack for stack in stacks if user_code.first_line(stack)), [])
    source = user_code.first_line(stack)
    if isinstance(exception, SystemExit):
        return exit_error(f"sys.exit({'' if exception.code is None else repr(exception.code)})", source)
    message = headline(exception)
    if isinstance(exception, AttemptError):
        code, message = str(exception.code), text_of(exception)
    for cause in deliberate_causes(exception):
        if isinstance(cause, EvalFatalError | ExperimentFatalError):
            code = "eval-fatal" if isinstance(cause, EvalFatalError) else "experiment-fatal"
            message = text_of(cause) or headline(cause)
            break
    message = rewritten(message, lambda text: shorten(text, _LONGEST_MESSAGE))
    error = new_error(wire_text(code), message, source=source, traceback=user_code.traceback(stack))
    add_text(error, "causes", *_causes(exception))
    return error


def exit_error(what: str, source: SourceLine | None) -> Error:
    message = N_("The code called {call}, which ends only this attempt. Return or raise instead.")
    return new_error("exit-called", wire_text(message.format(call=what)), source=source)


def not_awaited_error(name: str, source: SourceLine) -> Error:
    message = N_("{name}(...) was called but never awaited. Write `await {call}(...)`.")
    return new_error("not-awaited", wire_text(message.format(name=name, call=name)), source=source)


def not_joined_error(name: str, source: SourceLine) -> Error:
    message = N_(
        "The eval returned before {name}(...), in a thread or a pool, got to this assert. "
        "Wait for it with join() or result()."
    )
    return new_error("not-awaited", wire_text(message.format(name=name)), source=source)


def never_connected(exception: BaseException) -> bool:
    """Whether a client's exception says that it made no connection, and so sent nothing."""
    kinds = {kind.__name__ for cause in deliberate_causes(exception) for kind in type(cause).__mro__}
    return bool(kinds & _NEVER_CONNECTED) and not kinds & _BROKE_MIDWAY


def headline(exception: BaseException) -> str:
    text = text_of(exception)
    return f"{type(exception).__name__}: " + text if text else type(exception).__name__


def leaves(exception: BaseException) -> list[BaseException]:
    """The exception itself, or all that a group holds."""
    if isinstance(exception, BaseExceptionGroup):
        return [leaf for inner in exception.exceptions for leaf in leaves(inner)]
    return [exception]


def text_of(exception: BaseException) -> str:
    try:
        return wire_text(str(exception))
    except Exception:
        return ""


def _causes(exception: BaseException) -> list[str]:
    causes: list[BaseException] = []
    cause: BaseException | None = exception
    while cause is not None and len(causes) < _MOST_CAUSES:
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
        if cause is None or any(cause is seen for seen in (exception, *causes)):
            break
        causes.append(cause)
    return [shorten(headline(cause), _LONGEST_CAUSE) for cause in causes]


def deliberate_causes(exception: BaseException) -> Iterator[BaseException]:
    """The exception and those that it was raised for, nearest first.

    One that merely happened while another was being handled says nothing about that other.
    """
    current: BaseException | None = exception
    for _ in range(_DEEPEST_CAUSE):
        if current is None:
            return
        yield current
        # urllib and urllib3 keep the cause in `reason`.
        reason = vars(current).get("reason")
        if current.__cause__ is not None:
            current = current.__cause__
        elif isinstance(reason, BaseException):
            current = reason
        elif isinstance(current, BaseExceptionGroup):
            current = current.exceptions[0]
        else:
            current = current.__context__ if _replaces_its_context(current) else None


def _replaces_its_context(exception: BaseException) -> bool:
    """Whether a raise statement in the handler of its context raised it."""
    context, traceback = exception.__context__, exception.__traceback__
    if (
        context is None
        or context.__traceback__ is None
        or traceback is None
        or exception.__suppress_context__
    ):
        return False
    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    frame = traceback.tb_frame
    handler, _ = stack_of_traceback(context.__traceback__)[-1]
    return frame is handler and frame.f_code.co_code[traceback.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def declared_class(exception: BaseException) -> model_pb2.FailureClass | None:
    """The class that an exception, or one that it was raised for, carries with it."""
    for cause in deliberate_causes(exception):
        try:
            declared = getattr(cause, "failure_class", None)
        except Exception:
            continue
        if isinstance(declared, FailureClass):
            return to_proto(declared, cause)
        carried = carried_error(cause)
        if carried is not None and carried.failure_class.scope > model_pb2.FAILURE_SCOPE_ATTEMPT:
            return model_pb2.FailureClass(
                scope=carried.failure_class.scope, reason=carried.failure_class.reason
            )
    return None


async def ask(
    classifiers: Iterable[Classifier | None],
    exception: BaseException,
    failed: Callable[[BaseException], None],
) -> model_pb2.FailureClass | None:
    """The first answer of the user's classifiers. `failed` hears of each that raises or gives nonsense."""
    for classifier in filter(None, classifiers):
        try:
            answer = classifier(exception)
            if inspect.isawaitable(answer):
                answer = await answer
            if isinstance(answer, FailureClass):
                return to_proto(answer, exception)
            if answer is not None:
                raise TypeError(
                    f"classify_failure returns a FailureClass or None, not {preview(answer, 80)}."
                )
        except (Exception, SystemExit) as error:
            failed(error)
    return None


def to_proto(failure: FailureClass, exception: BaseException) -> model_pb2.FailureClass:
    return model_pb2.FailureClass(
        retryable=bool(failure.retryable),
        reason=wire_text(str(failure.reason) or text_of(exception) or type(exception).__name__),
        scope=model_pb2.FailureScope.Value(f"FAILURE_SCOPE_{failure.scope.upper()}"),
        retry_after=failure.retry_after,
        owner=model_pb2.Owner.Value(f"OWNER_{failure.owner or 'unspecified'}".upper()),
    )


def classify_outage(exception: BaseException) -> FailureClass | None:
    """The class of an error that is the infrastructure's. None for any other.

    It knows HTTP clients' errors by their shape, so that it imports none of them. It never has a turn sent
    again: nothing shows what a function did before it raised.
    """
    for cause in deliberate_causes(exception):
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, OSError) and cause.errno in _OF_THE_HOST:
            return _outage(_OF_THE_HOST[cause.errno])
        if kinds & _BROKE_MIDWAY:
            return _outage("broken stream")
        if kinds & _NEVER_CONNECTED:
            return _outage(NO_CONNECTION)
        if kinds & {"OpenAIError", "TypeError"} and any(words in repr(cause.args) for words in _NO_KEY):
            return _outage("no key", "experiment")
        if (status := _status(cause)) is not None:
            return _classify_status(status, cause)
    return None


def classify_evals_outage(exception: BaseException) -> FailureClass | None:
    """`classify_outage` for an eval or a hook. It halts nothing, since the server may be one agent's own."""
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
        return _outage(RATE_LIMIT)
    if cause is Cause.OVER_LIMIT:
        return _outage("request over the rate limit")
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
