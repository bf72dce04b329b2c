"""Runs the eval, hook or agent that a call of the runner's names."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from proveout._formats.cases.columns import explained
from proveout._sdk.agent import FunctionAgent
from proveout._sdk.agent_context import AgentContext
from proveout._sdk.checks import CheckHandle
from proveout._sdk.errors import exception_for
from proveout._sdk.sandbox import Sandbox
from proveout._worker.calls import Call
from proveout._worker.classification import ask
from proveout._worker.containment import watch_processes
from proveout._worker.outcomes import Outcomes, Role
from proveout._worker.side_work import SideWork
from proveout._worker.stopwatch import load_matchers
from proveout._worker.user_functions import user_function
from proveout_common.matching.previews import preview
from proveout_common.text.i18n import N_
from proveout_protos import worker_pb2
from proveout_protos.model_pb2 import Error
from proveout_protos.worker_pb2 import Invoke, Result, RunAgent

if TYPE_CHECKING:
    from proveout._sdk.experiment import Experiment
    from proveout._worker.attempt import LiveAttempt
    from proveout._worker.discovery import LoadedProject


class Invocations:
    def __init__(self, project: "LoadedProject", outcomes: Outcomes) -> None:
        self._project = project
        self._outcomes = outcomes

    async def invoke(self, call: Call, invoke: Invoke) -> Result:
        attempt, which = call.attempt, invoke.function
        if attempt is None or which >= worker_pb2.USER_FUNCTION_EXPERIMENT_SETUP:
            experiment = self._project.experiments[invoke.experiment]
            hook = (
                experiment.setup
                if which == worker_pb2.USER_FUNCTION_EXPERIMENT_SETUP
                else experiment.teardown
            )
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

    async def _run_with_t(self, call: Call, attempt: "LiveAttempt", which: int) -> Result:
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
        call.children, call.side_work = set(), SideWork(call, attempt.user_code)
        try:
            return await self._run(call, "eval", attempt.experiment, evaluation.function, *arguments)
        finally:
            call.end_eval()

    async def _run(
        self,
        call: Call,
        role: Role,
        experiment: "Experiment",
        function: Callable[..., Any] | None,
        *arguments: object,
    ) -> Result:
        if function is None:
            return Result()
        value = raised = None
        try:
            value = await user_function(function).run(call, *arguments)
            if call.side_work is not None:
                await call.side_work.wait()
        except BaseException as exception:
            raised = exception
        if result := await self._outcomes.unless_returned(call, role, experiment, raised):
            if result.HasField("error") and (attempt := call.attempt):
                result.error.message = explained(
                    result.error.message, raised, lambda row: row is attempt.case
                )
            return result
        if role == "eval" and not isinstance(value, CheckHandle | None):
            message = N_(
                "The eval returned {value}, but only checks decide a verdict. Return nothing, and write "
                "t.score(name, value) for a number, or assert or t.check(...) for a condition."
            ).format(value=preview(value))
            return self._outcomes.misuse("eval-returned", message, function)
        if role == "eval":
            return self._outcomes.eval_returned(call)
        return Result()

    async def run_agent(self, call: Call, order: RunAgent) -> Result:
        attempt = call.attempt
        assert attempt is not None
        function: Any = attempt.function.evaluation.reference if order.reference else attempt.experiment.agent
        function = function.function if isinstance(function, FunctionAgent) else function
        if not order.reference and user_function(function).is_async:
            load_matchers()
        context = attempt.answering = AgentContext(attempt, order)
        reads = attempt.reads
        reads.in_turn = True
        value = raised = None
        try:
            if order.reference:
                value = await _take_reference_turn(call, attempt, order, context)
            else:
                value = await user_function(function).run(call, order.send.message, context)
        except BaseException as exception:
            raised = exception
        if attempt.answering is context:
            attempt.answering, reads.in_turn = None, False
        result = await self._outcomes.unless_returned(call, "agent", attempt.experiment, raised)
        if result is not None:
            if not result.HasField("error"):
                return self._outcomes.misuse("bad-reply", "The agent stopped without a reply.", function)
            return result
        try:
            reply = context._reply(value)
        except (TypeError, ValueError) as exception:
            return self._outcomes.misuse("bad-reply", str(exception), function)
        reply.duration = call.stopwatch.seconds
        use = (
            await asyncio.to_thread(reads.agent_use) if reads.agent_has_unread_uploads else reads.agent_use()
        )
        return Result(reply=reply, agent_use=use)

    async def classify(self, call: Call, error: Error) -> Result:
        classifier = call.attempt.experiment.classify_failure if call.attempt else None
        failure = await ask([classifier], exception_for(error), self._outcomes.classifier_failed)
        return Result(failure_class=failure)


def _shared_state(attempt: "LiveAttempt") -> list[str]:
    if not isinstance(attempt.experiment.agent, FunctionAgent):
        return []
    # `t.flags` and `ctx.flags` are one dict.
    has_new_flags = attempt._flags is not None and attempt._flags != dict(attempt.experiment.flags or {})
    return attempt.reads.shared_state() + ["flags"] * has_new_flags


async def _take_reference_turn(
    call: Call, attempt: "LiveAttempt", order: RunAgent, context: AgentContext
) -> object:
    from proveout._sdk.reference import ReferenceTurn

    def run(function: Callable[..., Any], *arguments: object) -> Any:
        return user_function(function).run(call, *arguments)

    turn = ReferenceTurn(order.send.message, context, attempt.case, order.turn, run)
    return await turn.take(attempt.function.evaluation.reference)
