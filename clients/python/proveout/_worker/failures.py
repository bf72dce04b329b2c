"""Describes what the user's code raised, in the user's own frames."""

from proveout._sdk.errors import AttemptError, EvalFatalError, ExperimentFatalError
from proveout._sdk.wire import wire_text
from proveout._worker.classification import deliberate_causes
from proveout._worker.log import shorten
from proveout._worker.user_code import UserCode, stack_of_traceback
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Error, SourceLine

_MOST_CAUSES = 5
_LONGEST_MESSAGE = 64 * 1024
_LONGEST_CAUSE = 2000


def describe(exception: BaseException, code: str, user_code: UserCode) -> Error:
    """`code` is used unless the exception has one of its own."""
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
    return Error(
        code=wire_text(code),
        message=shorten(message, _LONGEST_MESSAGE),
        source=source,
        causes=_causes(exception),
        traceback=user_code.traceback(stack),
    )


def exit_error(what: str, source: SourceLine | None) -> Error:
    return Error(
        code="exit-called",
        message=wire_text(f"The code called {what}, which ends only this attempt. Return or raise instead."),
        source=source,
    )


def not_awaited_error(name: str, source: SourceLine) -> Error:
    return Error(
        code="not-awaited",
        message=wire_text(f"{name}(...) was called but never awaited. Write `await {name}(...)`."),
        source=source,
    )


def not_joined_error(name: str, source: SourceLine) -> Error:
    message = N_(
        "The eval returned before {name}(...), in a thread or a pool, got to this assert. "
        "Wait for it with join() or result()."
    )
    return Error(code="not-awaited", message=wire_text(message.format(name=name)), source=source)


def headline(exception: BaseException) -> str:
    text = text_of(exception)
    return f"{type(exception).__name__}: {text}" if text else type(exception).__name__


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
