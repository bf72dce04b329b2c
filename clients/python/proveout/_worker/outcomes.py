"""Turns the way that one of the user's functions ended into its result."""

import asyncio
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from proveout._sdk.errors import carried_error
from proveout._sdk.wire import wire_text
from proveout._worker.assertions import record_failed_assertions, record_held_assertions
from proveout._worker.calls import Call, Stop
from proveout._worker.classification import ask, declared_class, to_proto
from proveout._worker.failures import describe, headline, leaves, not_awaited_error, not_joined_error
from proveout._worker.http_failures import classify_evals_outage, classify_outage
from proveout._worker.stream import Stream
from proveout._worker.user_code import UserCode, stack_of_traceback
from proveout_protos.model_pb2 import Diagnostic, Error, FailureClass
from proveout_protos.worker_pb2 import Result, WorkerMessage

if TYPE_CHECKING:
    from proveout._sdk.experiment import Experiment

Role = Literal["eval", "agent", "hook"]

_NOT_SENT_AGAIN = (
    "(The turn was not sent again, since the agent may have acted. Raise its client's max_retries or, "
    "if it is safe to start over, raise RetryableError.)"
)


class Outcomes:
    def __init__(self, stream: Stream, user_code: UserCode) -> None:
        self._stream = stream
        self._user_code = user_code

    async def unless_returned(
        self, call: Call, role: Role, experiment: "Experiment", raised: BaseException | None
    ) -> Result | None:
        """The result of a function that was cancelled, raised, stopped or forgot an await. Else None."""
        if call.cancelled_at is not None:
            call.not_awaited(returned=False)
            return cancelled(call, self._user_code)
        forgotten = call.not_awaited(returned=raised is None and call.stop is None)
        exceptions = leaves(raised) if raised is not None else call.unheard_exceptions()
        if isinstance(raised, Stop) and raised.skipped is not None:
            # A skip hides no failure.
            exceptions += [one for one in call.unheard_exceptions() if isinstance(one, AssertionError)]
        if not (exceptions or forgotten or call.stop):
            return None
        if call.stop is not None and call.stop.error is not None:
            return Result(error=call.stop.error)
        errors = self._errors(exceptions, call, role)
        # Using a coroutine as its value raises, but the missing await is what to mend.
        if forgotten and (not errors or re.search("coroutine|await", headline(errors[0]))):
            return Result(error=not_awaited_error(*forgotten))
        if errors:
            return Result(error=await self._error(errors, call, role, experiment))
        if call.stop is not None and call.stop.skipped is not None:
            return Result(skipped=call.stop.skipped)
        return Result()

    def eval_returned(self, call: Call) -> Result:
        assert call.attempt is not None and call.side_work is not None
        if left := call.side_work.never_joined():
            return Result(error=not_joined_error(*left))
        record_held_assertions(call.side_work.held.copy(), call.attempt.t, self._user_code)
        return Result()

    def _errors(self, exceptions: list[BaseException], call: Call, role: Role) -> list[BaseException]:
        """Records an eval's failed assertions as checks, which are no errors. Nor is a stop."""
        errors = []
        for exception in exceptions:
            if isinstance(exception, Stop):
                call.stop = call.stop or exception
            elif not (isinstance(exception, asyncio.CancelledError) and call.stop is not None):
                errors.append(exception)
        if role == "eval" and call.attempt is not None:
            return record_failed_assertions(errors, call.attempt.t._book, self._user_code)
        return errors

    async def _error(
        self, exceptions: list[BaseException], call: Call, role: Role, experiment: "Experiment"
    ) -> Error:
        # Of several, the one that reaches furthest is reported.
        exception = max(exceptions, key=lambda one: (declared_class(one) or FailureClass()).scope)
        if (carried := carried_error(exception)) is not None:
            if role == "agent" and carried.failure_class.retryable:
                # That is said of the sandbox call, not of the turn that made it.
                carried.failure_class.retryable = False
            return carried
        error = describe(exception, f"{role}-raised", self._user_code)
        failure = declared_class(exception)
        if failure is None:
            agents = getattr(experiment.agent, "classify_failure", None) if role == "agent" else None
            failure = await ask((experiment.classify_failure, agents), exception, self.classifier_failed)
        built_in = classify_outage if role == "agent" else classify_evals_outage
        if failure is None and (outage := built_in(exception)):
            failure = to_proto(outage, exception)
            if role == "agent" and outage.reason in ("rate limit", "no connection"):
                error.message += f" {_NOT_SENT_AGAIN}"
        if failure is not None:
            error.failure_class.CopyFrom(failure)
        return error

    def misuse(self, code: str, message: str, function: Callable[..., object]) -> Result:
        """An error in what a function returned. Its frame is gone, so the line is that of its definition."""
        error = Error(code=code, message=wire_text(message))
        defined = getattr(inspect.unwrap(function), "__code__", None)
        if defined is not None and (path := self._user_code.path_of(defined.co_filename)):
            error.source.file, error.source.line = path, defined.co_firstlineno
        return Result(error=error)

    def classifier_failed(self, exception: BaseException) -> None:
        warning = Diagnostic(
            code="classifier-failed",
            message=f"classify_failure raised, so it has no answer. {headline(exception)}",
            source=self._user_code.first_line(stack_of_traceback(exception.__traceback__)),
        )
        self._stream.send(WorkerMessage(warning=warning))


def cancelled(call: Call, user_code: UserCode) -> Result:
    source, traceback = user_code.first_line(call.stood), user_code.traceback(call.stood)
    return Result(
        error=Error(code="cancelled", message="The call was cancelled.", source=source, traceback=traceback)
    )
