"""Failures that keep their code and class as they cross gRPC, and the wait before trying again."""

import contextlib
import functools
import inspect
import random
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NoReturn, TypeVar, cast
from urllib.parse import quote

import grpc

from proveout_common.host.logs import log
from proveout_common.text.i18n import N_, rewritten, without_longest
from proveout_common.text.templates import complete_template, message_of, new_error, set_message, templates_of
from proveout_protos.model_pb2 import FAILURE_SCOPE_ATTEMPT, Error, FailureClass, FailureScope

ERROR_TRAILER = "proveout-error-bin"

# gRPC drops a call whose trailers pass its limit, and the message is also in the status.
_LONGEST_TEXT = 6000
_LONGEST_STATUS = 1000
# The usual limit on metadata is 8 KiB, of which other trailers take a little.
_ROOM = 7500

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
# The codes for a blob that the store no longer has as it was written.
LOST_BLOB = ("blob-not-found", "blob-damaged")


class Fault(Exception):
    """An expected failure, with a stable code and a message for the user."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        status: grpc.StatusCode = grpc.StatusCode.FAILED_PRECONDITION,
        scope: FailureScope.ValueType | None = None,
        retryable: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.error = new_error(code, message)
        if scope is not None or retryable:
            self.error.failure_class.CopyFrom(
                FailureClass(scope=scope or FAILURE_SCOPE_ATTEMPT, retryable=retryable, reason=code)
            )

    @property
    def code(self) -> str:
        return self.error.code

    @classmethod
    def of(cls, error: Error, status: grpc.StatusCode = grpc.StatusCode.FAILED_PRECONDITION) -> "Fault":
        fault = cls(error.code, message_of(error), status=status)
        fault.error.CopyFrom(error)
        return fault

    @classmethod
    def from_rpc(cls, failure: grpc.RpcError, service: str) -> "Fault":
        """The fault that a service sent or, if it sent none, one that says that it did not answer."""
        call = cast(grpc.Call, failure)
        for key, value in cast("tuple[tuple[str, bytes], ...]", call.trailing_metadata() or ()):
            if key == ERROR_TRAILER:
                complete_template(error := Error.FromString(value))
                return cls.of(error, call.code())
        if call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in (call.details() or ""):
            message = N_(
                "A message was too large for the {service} service ({detail}). "
                "Send less, or raise that service's PROVEOUT_MAX_MESSAGE_MB."
            )
            text = message.format(service=service, detail=call.details())
            return cls("message-too-large", text, status=call.code())
        return cls(
            f"{service}-unavailable",
            N_("The {service} service did not answer: {status}: {detail}").format(
                service=service, status=call.code().name, detail=call.details()
            ),
            status=call.code(),
            retryable=call.code() == grpc.StatusCode.UNAVAILABLE,
        )


@contextlib.contextmanager
def faults_from(service: str) -> Iterator[None]:
    """Turns a failed call on the service into a Fault."""
    try:
        yield
    except grpc.RpcError as failure:
        raise Fault.from_rpc(failure, service) from None


def as_fault(error: BaseException) -> Fault:
    """Any exception as a Fault. Another kind is a bug of ours, whose traceback goes to the log."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, Fault):
        return error
    log().error("internal fault", exc_info=error)
    message = N_(
        "proveout itself failed ({error}: {detail}). "
        "The details are in logs/services.log, in the results folder. Please report this."
    ).format(error=type(error).__name__, detail=error)
    return Fault("internal", message, status=grpc.StatusCode.INTERNAL)


def sends_faults(handler: _Handler) -> _Handler:
    """Makes a Fault that an RPC handler raises the status and error trailer of its call."""

    @functools.wraps(handler)
    async def unary(self: object, request: Any, context: "grpc.aio.ServicerContext[Any, Any]") -> Any:
        try:
            return await handler(self, request, context)
        except Fault as fault:
            await abort(context, fault)

    @functools.wraps(handler)
    async def streaming(
        self: object, request: Any, context: "grpc.aio.ServicerContext[Any, Any]"
    ) -> AsyncIterator[Any]:
        responses = handler(self, request, context)
        try:
            async for response in responses:
                yield response
        except Fault as fault:
            await abort(context, fault)
        finally:
            await responses.aclose()

    return cast(_Handler, streaming if inspect.isasyncgenfunction(handler) else unary)


async def abort(context: "grpc.aio.ServicerContext[Any, Any]", fault: Fault) -> NoReturn:
    """Ends a call with the fault's status, and with its error in the trailer."""
    error = Error()
    error.CopyFrom(fault.error)
    error.traceback = _shorten(error.traceback)
    error.causes[:] = [cause[:1000] for cause in error.causes]
    set_message(error, message := rewritten(message_of(error), _shorten))
    status = error.message[:_LONGEST_STATUS]
    if error.ByteSize() * 4 // 3 + len(quote(status)) > _ROOM:
        # Its template must not make it larger. So that repeats no long argument, and the status gives way.
        del error.templates[:]
        templates = templates_of(without_longest(message))
        cost = sum(template.ByteSize() + 8 for template in templates) * 4 // 3
        if cost < len(status) * 3 // 4:
            error.templates.extend(templates)
            status = status[: len(status) - cost]
    await context.abort(fault.status, status, ((ERROR_TRAILER, error.SerializeToString()),))


def _shorten(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n…\n{text[-half:]}"


def backoff(retry: int, *, first: float = 1.0, longest: float = 60.0) -> float:
    """The wait before retry number `retry`, from 0: it doubles each time, and is up to a quarter longer."""
    return min(first * 2.0**retry, longest) * (1 + random.random() / 4)
