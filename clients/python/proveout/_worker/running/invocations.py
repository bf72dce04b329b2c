"""Runs the eval, hook or agent that a call names, and turns the way that it ended into the call's result."""

import asyncio
import contextvars
import functools
import inspect
import re
import sys
import threading
from collections.abc import Callable
from time import monotonic
from types import ModuleType
from typing import Any, Literal, NamedTuple

from proveout._formats.cases.rows import explained
from proveout._sdk.agent import FunctionAgent
from proveout._sdk.agent_context import AgentContext
from proveout._sdk.checks import CheckHandle
from proveout._sdk.errors import carried_error, exception_for
from proveout._sdk.experiment import Experiment
from proveout._sdk.sandbox import Sandbox
from proveout._sdk.wire import wire_text
from proveout._worker.loading.discovery import LoadedProject
from proveout._worker.patches.containment import watch_processes
from proveout._worker.patches.interrupts import interrupt_thread
from proveout._worker.running.assertions import record_failed_assertions, record_held_assertions
from proveout._worker.running.attempt import LiveAttempt, LiveCall
from proveout._worker.running.calls import Stop
from proveout._worker.running.failures import (
    NO_CONNECTION,
    RATE_LIMIT,
    ask,
    classify_evals_outage,
    classify_outage,
    declared_class,
    describe,
    headline,
    leaves,
    not_awaited_error,
    not_joined_error,
    to_proto,
)
from proveout._worker.running.reference import ReferenceTurn
from proveout._worker.running.side_work import SideWork
from proveout._worker.running.stream import Stream
from proveout._worker.running.user_code import UserCode, stack_of_traceback
from proveout_common.matching.previews import preview
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import message_of, new_error, new_warning, set_message
from proveout_protos import worker_pb2
from proveout_protos.model_pb2 import Error, FailureClass
from proveout_protos.worker_pb2 import Invoke, Result, RunAgent, WorkerMessage

Role = Literal["eval", "agent", "hook"]

_NOT_SENT_AGAIN = (
    "(The turn was not sent again, since the agent may have acted. Raise its client's max_retries or, "
    "if it is safe to start over, raise RetryableError.)"
)


class Invocations:
    """Serves the runner's calls `invoke`, `run_agent` and `classify`."""

    def __init__(self, project: LoadedProject, stream: Stream, user_code: UserCode) -> None:
        self._project = project
        self._stream = stream
        self._user_code = user_code

    async def invoke(self, call: LiveCall, invoke: Invoke) -> Result:
        """Runs an eval or a hook. Its result also has what the attempt has read since the last report."""
        attempt, which = call.attempt, invoke.function
        if attempt is None or which >= worker_pb2.USER_FUNCTION_EXPERIMENT_SETUP:
            experiment = self._project.experiments[invoke.experiment]
            is_setup = which == worker_pb2.USER_FUNCTION_EXPERIMENT_SETUP
            hook = experiment.setup if is_setup else experiment.teardown
            return await self._run(call, "hook", experiment, hook)
        if which == worker_pb2.USER_FUNCTION_SANDBOX_SETUP:
            setup = self._project.sandbox_setup(attempt.start.experiment, attempt.start.function)
            result = await self._run(call, "hook", attempt.experiment, setup, Sandbox(attempt))
        else:
            result = await self._run_with_t(call, attempt, which)
        if call.cancelled_at is None:
            reads = (
                await asyncio.to_thread(attempt.reads.drain) if attempt.has_uploads else attempt.reads.drain()
            )
            if reads:
                result.reads.update(reads)
            if attempt.t._book.saw_cost:
                result.saw_cost = True
            if which == worker_pb2.USER_FUNCTION_EVAL and (shared := _shared_state(attempt)):
                result.shared_state.extend(shared)
        return result

    async def _run_with_t(self, call: LiveCall, attempt: LiveAttempt, which: int) -> Result:
        evaluation = attempt.function.evaluation
        arguments = (attempt.t, attempt.case)
        if which == worker_pb2.USER_FUNCTION_EVAL_SETUP:
            result = await self._run(call, "hook", attempt.experiment, evaluation.setup, *arguments)
            attempt.stop = call.stop
            return result
        if which == worker_pb2.USER_FUNCTION_EVAL_TEARDOWN:
            return await self._run(call, "hook", attempt.experiment, evaluation.teardown, *arguments)
        if attempt.stop is not None:
            return Result() if attempt.stop.skipped is None else Result(skipped=attempt.stop.skipped)
        watch_processes()
        call.children, call.side_work = set(), SideWork(call.is_held_by, attempt.user_code)
        try:
            return await self._run(call, "eval", attempt.experiment, evaluation.function, *arguments)
        finally:
            call.end_eval()

    async def _run(
        self,
        call: LiveCall,
        role: Role,
        experiment: Experiment,
        function: Callable[..., Any] | None,
        *arguments: object,
    ) -> Result:
        if function is None:
            return Result()
        value = raised = None
        try:
            value = await _run_function(call, function, *arguments)
            if call.side_work is not None:
                await call.side_work.wait()
        except BaseException as exception:
            raised = exception
        if result := await self._unless_returned(call, role, experiment, raised):
            if result.HasField("error") and (attempt := call.attempt):
                told = explained(message_of(result.error), raised, lambda row: row is attempt.case)
                set_message(result.error, told)
            return result
        if role == "eval" and not isinstance(value, CheckHandle | None):
            message = N_(
                "The eval returned {value}, but only checks decide a verdict. Return nothing, and write "
                "t.score(name, value) for a number, or assert or t.check(...) for a condition."
            ).format(value=preview(value))
            return self._misuse("eval-returned", message, function)
        if role == "eval":
            return self._eval_returned(call)
        return Result()

    async def run_agent(self, call: LiveCall, order: RunAgent) -> Result:
        """Takes one turn, with the experiment's function agent or with the eval's reference."""
        attempt = call.attempt
        assert attempt is not None
        function: Any = attempt.function.evaluation.reference if order.reference else attempt.experiment.agent
        function = function.function if isinstance(function, FunctionAgent) else function
        if not order.reference and _shape(function).is_async:
            _load_matchers()
        context = AgentContext(attempt, order)
        attempt.state.reply_so_far = context._so_far
        reads = attempt.reads
        reads.in_turn = True
        run = functools.partial(_run_function, call)
        value = raised = None
        try:
            if order.reference:
                turn = ReferenceTurn(order.send.message, context, attempt.case, order.turn, run)
                value = await turn.take(attempt.function.evaluation.reference)
            else:
                value = await run(function, order.send.message, context)
        except BaseException as exception:
            raised = exception
        if attempt.state.reply_so_far is context._so_far:
            attempt.state.reply_so_far, reads.in_turn = None, False
        result = await self._unless_returned(call, "agent", attempt.experiment, raised)
        if result is not None:
            if not result.HasField("error"):
                return self._misuse("bad-reply", N_("The agent stopped without a reply."), function)
            if call.cancelled_at is not None and not reads.agent_has_unread_uploads:
                # A limit may have ended the turn, which is then graded.
                result.agent_use.CopyFrom(reads.agent_use())
            return result
        try:
            reply = context._reply(value)
        except (TypeError, ValueError) as exception:
            return self._misuse("bad-reply", str(exception), function)
        reply.duration = call.stopwatch.seconds
        use = (
            await asyncio.to_thread(reads.agent_use) if reads.agent_has_unread_uploads else reads.agent_use()
        )
        return Result(reply=reply, agent_use=use)

    async def classify(self, call: LiveCall, error: Error) -> Result:
        """Asks the experiment's `classify_failure` about an error of the runner's own."""
        classifier = call.attempt.experiment.classify_failure if call.attempt else None
        failure = await ask([classifier], exception_for(error), self._classifier_failed)
        return Result(failure_class=failure)

    # How a function ended.

    async def _unless_returned(
        self, call: LiveCall, role: Role, experiment: Experiment, raised: BaseException | None
    ) -> Result | None:
        """The result of a function that was cancelled, raised, stopped or forgot an await. Else None."""
        if call.cancelled_at is not None:
            call.not_awaited(returned=False)
            return call.cancelled_result()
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

    def _eval_returned(self, call: LiveCall) -> Result:
        assert call.attempt is not None and call.side_work is not None
        if left := call.side_work.never_joined():
            return Result(error=not_joined_error(*left))
        record_held_assertions(call.side_work.held.copy(), call.attempt.t, self._user_code)
        return Result()

    def _errors(self, exceptions: list[BaseException], call: LiveCall, role: Role) -> list[BaseException]:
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
        self, exceptions: list[BaseException], call: LiveCall, role: Role, experiment: Experiment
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
            failure = await ask((experiment.classify_failure, agents), exception, self._classifier_failed)
        built_in = classify_outage if role == "agent" else classify_evals_outage
        if failure is None and (outage := built_in(exception)):
            failure = to_proto(outage, exception)
            if role == "agent" and outage.reason in (RATE_LIMIT, NO_CONNECTION):
                set_message(error, sentences(message_of(error), _NOT_SENT_AGAIN))
        if failure is not None:
            error.failure_class.CopyFrom(failure)
        return error

    def _misuse(self, code: str, message: str, function: Callable[..., object]) -> Result:
        """The error for a wrong return value. The frame is gone, so its line is the definition's."""
        error = new_error(code, wire_text(message))
        defined = getattr(inspect.unwrap(function), "__code__", None)
        if defined is not None and (path := self._user_code.path_of(defined.co_filename)):
            error.source.file, error.source.line = path, defined.co_firstlineno
        return Result(error=error)

    def _classifier_failed(self, exception: BaseException) -> None:
        warning = new_warning(
            "classifier-failed",
            f"classify_failure raised, so it has no answer. {headline(exception)}",
            source=self._user_code.first_line(stack_of_traceback(exception.__traceback__)),
        )
        self._stream.send(WorkerMessage(warning=warning))


@functools.cache
def _load_matchers() -> None:
    """Imports what `schema()` would import at its first call, if the project has taken that matcher.

    An async agent shares the evals' loop, so that import would hold up each turn that is under way.
    """
    if expect := sys.modules.get("proveout.expect"):
        modules = (
            module for name, module in list(sys.modules.items()) if name.partition(".")[0] != "proveout"
        )
        names = (
            object.__getattribute__(module, "__dict__")
            for module in modules
            if isinstance(module, ModuleType)
        )
        if any(one.get("schema") is expect.schema or one.get("expect") is expect for one in names):
            expect.schema({})


def _shared_state(attempt: LiveAttempt) -> list[str]:
    """The names of all through which the eval and its function agent could talk, past the messages."""
    if not isinstance(attempt.experiment.agent, FunctionAgent):
        return []
    # `t.flags` and `ctx.flags` are one dict.
    return attempt.reads.shared_state() + ["flags"] * attempt.has_changed_flags


async def _run_function(call: LiveCall, function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function of the user's with as many arguments as it takes. A plain one gets its own thread."""
    shape = _shape(function)
    if shape.is_async:
        value = function(*arguments[: shape.arity])
    elif not inspect.isawaitable(value := await _in_thread(call, function, arguments[: shape.arity])):
        return value
    began = monotonic()
    value = await value
    call.stopwatch.ran += monotonic() - began
    return value


class _Shape(NamedTuple):
    function: Callable[..., Any]
    is_async: bool
    # How many positional arguments it takes. None for any number.
    arity: int | None


# By id, since a callable need not be hashable. Each entry keeps its function alive.
_known: dict[int, _Shape] = {}


def _shape(function: Callable[..., Any]) -> _Shape:
    if (known := _known.get(id(function))) is None:
        known = _known[id(function)] = _Shape(function, is_async(function), _arity(function))
    return known


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _arity(function: Callable[..., Any]) -> int | None:
    try:
        # A decorator may take other arguments than what it wraps, unless it passes everything on.
        for follow_wrapped in (False, True):
            signature = inspect.signature(function, follow_wrapped=follow_wrapped)
            kinds = [parameter.kind for parameter in signature.parameters.values()]
            if inspect.Parameter.VAR_POSITIONAL not in kinds:
                return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    except (TypeError, ValueError):
        pass
    return None


async def _in_thread(call: LiveCall, function: Callable[..., Any], arguments: tuple[object, ...]) -> Any:
    """Runs a plain function in a new thread, which is interrupted if the call is cancelled."""
    loop = asyncio.get_running_loop()
    # The exception travels as a value, since a future refuses to hold StopIteration.
    outcome: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

    def deliver(value: object, exception: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, exception))

    def run() -> None:
        try:
            began = monotonic()
            value = function(*arguments)
            call.stopwatch.ran += monotonic() - began
        except BaseException as exception:
            loop.call_soon_threadsafe(deliver, None, exception)
        else:
            loop.call_soon_threadsafe(deliver, value, None)

    thread = call.thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    thread.start()
    try:
        value, exception = await outcome
    except asyncio.CancelledError:
        call.interrupted = thread
        interrupt_thread(thread)
        raise
    finally:
        call.thread = None
    if exception is not None:
        raise exception
    return value
