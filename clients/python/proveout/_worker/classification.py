"""Decides whether a failure may be retried, and how far it reaches. The first answer wins."""

import dis
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from proveout._sdk.errors import FailureClass, carried_error
from proveout._sdk.wire import wire_text
from proveout._worker.user_code import stack_of_traceback
from proveout_protos import model_pb2

_DEEPEST_CAUSE = 20
_SCOPES = {
    "attempt": model_pb2.FAILURE_SCOPE_ATTEMPT,
    "eval": model_pb2.FAILURE_SCOPE_EVAL,
    "experiment": model_pb2.FAILURE_SCOPE_EXPERIMENT,
}

Classifier = Callable[[Any], object]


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
                raise TypeError(f"classify_failure returns a FailureClass or None, not {answer!r:.80}.")
        except (Exception, SystemExit) as error:
            failed(error)
    return None


def to_proto(failure: FailureClass, exception: BaseException) -> model_pb2.FailureClass:
    reason = str(failure.reason)
    if not reason:
        try:
            reason = str(exception)
        except Exception:
            reason = ""
    return model_pb2.FailureClass(
        retryable=bool(failure.retryable),
        reason=wire_text(reason or type(exception).__name__),
        scope=_SCOPES[failure.scope],
        retry_after=failure.retry_after,
        owner=model_pb2.Owner.Value(f"OWNER_{failure.owner or 'unspecified'}".upper()),
    )
