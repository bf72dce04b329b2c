"""One attempt from its sandbox to its verdict.

    sandbox.queue → sandbox.create → sandbox.setup → ledger.baseline → eval.setup → agent.setup → tracing
    → eval.run (agent.run inside) → diff → scoring → teardown

The work up to scoring can be cut short at any await, by the timeout, the scheduler or a lost sandbox.
What follows it, salvage and teardown, cannot.
"""

import asyncio
import functools
from collections.abc import Callable

from proveout_common.rpc.faults import Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import add_text, message_of, new_error, set_text
from proveout_protos import worker_pb2 as worker
from proveout_protos.guest_pb2 import Snapshot
from proveout_protos.model_pb2 import (
    FAILURE_SCOPE_EVAL,
    FAILURE_SCOPE_EXPERIMENT,
    OWNER_INFRASTRUCTURE,
    VERDICT_ERRORED,
    VERDICT_FAILED,
    VERDICT_PASSED,
    Attempt,
    Error,
)
from proveout_protos.runner_pb2 import KEEP_SANDBOX_ALL, KEEP_SANDBOX_FAILED
from proveout_protos.sandbox_pb2 import OpenRequest
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.attempt.calls import Calls
from proveout_runner.attempt.context import RunCallbacks, RunContext
from proveout_runner.attempt.deadline import Deadline, Step, tear_down
from proveout_runner.attempt.limits import Limits
from proveout_runner.attempt.opening import Spare, keep_seconds, open_request
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.scoring import add_up, answer_queries_of, ask_judge
from proveout_runner.attempt.spending import Spending
from proveout_runner.attempt.turns import Turns
from proveout_runner.attempt.user_code import UserCode
from proveout_runner.attempt.verifiers import Verifiers
from proveout_runner.attempt.workspace import Workspace
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.checks.verdict import give_verdict, withdraw_verdict
from proveout_runner.model.agent_spec import kind_of
from proveout_runner.model.scheduling import Limit, Ticket
from proveout_runner.model.target import Conditions, Target
from proveout_runner.model_requests.path import Recalling, Requests
from proveout_runner.workers.link import WorkerLink, WorkerLost

_IMAGE_FAULTS = ("image-not-found", "image-build-failed")


class Lifecycle:
    """One try at an attempt, on one worker."""

    def __init__(
        self,
        attempt: Attempt,
        target: Target,
        make_agent: Callable[[AgentContext], Agent],
        link: WorkerLink,
        context: RunContext,
        callbacks: RunCallbacks,
        spare: Spare | None = None,
        recall: Recalling | None = None,
    ) -> None:
        """Fills `attempt` in. It has no verdict afterwards if it was cancelled, or its worker was lost."""
        self.attempt = attempt
        # The phase in which its worker was lost, if it was.
        self.lost_in = ""
        self._ticket = ticket = Ticket(attempt.experiment, attempt.eval, attempt.number)
        self._conditions = conditions = target.conditions
        self._context, self._callbacks = context, callbacks
        self._make_agent = make_agent
        self.recorder = Recorder(callbacks.show, callbacks.warn, context.host.now)
        self.recorder.on_server = lambda: callbacks.pacing.fix_width(Limit.BACKEND)
        self._traces = context.traces.open()
        start = worker.AttemptStart(
            experiment=ticket.experiment,
            function=conditions.function.id,
            case=target.eval.case,
            number=ticket.number,
            traceparent=self._traces.traceparent,
        )
        self.code = UserCode(context.workers, link, start, self.recorder)
        spec = conditions.experiment
        self._spending = Spending(
            self.recorder,
            context.prices,
            context.masker,
            kind_of(spec.agent),
            attempt.model,
            spec.attempt_budget or None,
            Limits(spec.max_requests, spec.max_tokens),
            self._abort,
            callbacks.count_tokens,
        )
        self._requests = Requests(
            callbacks.pacing,
            recall,
            account=self._spending,
            clock=context.host.now,
            pass_time=self._pass_time,
        )
        self._calls = self.code.listener = Calls(self.code, self._traces, self._requests, self._abort)
        self._spare = spare
        self._sandbox: Sandbox | None = None
        self._workspace: Workspace | None = None
        self._verifiers: Verifiers | None = None
        self._has_baseline = False
        self._teardowns: list[tuple[str, Step]] = []
        self._deadline: Deadline | None = None
        self._waited = 0.0
        self._waiting_since: float | None = None
        self._working: asyncio.Task[object] | None = None
        self._cancelled = False
        self._timed_out = False
        self._skip: str | None = None

    async def run(self) -> None:
        try:
            if not self._cancelled and not await self._try_work():
                await self._salvage()
            self._conclude()
        finally:
            await self._tear_down()
            self.recorder.close()
            if any(turn.reply.unseen_requests for turn in self.recorder.evidence.turns):
                self._callbacks.pacing.fix_width(Limit.UNSEEN)
            # These refer back to it. Without them it is freed now, and not by a later collection.
            self._calls.turns = None
            del self._calls, self._spending, self._deadline, self._teardowns, self._workspace, self._spare

    def cancel(self) -> None:
        """Ends it with no verdict, unless it has got as far as one."""
        if self._working or not self.recorder.phase:
            self._cancelled = True
            self._cut_short()

    # The work.

    async def _try_work(self) -> bool:
        """Runs the phases up to scoring, and records what stops them. Returns whether they all ran."""
        self._working = task = asyncio.current_task()
        try:
            await self._work()
            return True
        except asyncio.CancelledError:
            if self._working or task is None or task.uncancel():
                raise
        except WorkerLost:
            self.lost_in = self.recorder.phase
        except Exception as error:
            self.recorder.fail(as_fault(error).error)
        finally:
            self._working = None
            if self._deadline:
                self._deadline.stop()
                used = self._deadline.used
                self.attempt.duration = used if self._timed_out else min(used, self._deadline.seconds)
        return False

    async def _work(self) -> None:
        recorder, conditions = self.recorder, self._conditions
        if conditions.sandbox:
            await self._prepare_sandbox(conditions.sandbox)
        else:
            self._start_clock()
        if conditions.function.has_teardown:
            self._teardowns.append((N_("The eval's teardown"), self._run_eval_teardown))
        if conditions.function.has_setup:
            recorder.begin("eval.setup")
            await self._invoke(worker.USER_FUNCTION_EVAL_SETUP)
        if self._skip is None:
            await self._prepare_agent()
            recorder.begin("eval.run")
            await self._invoke(worker.USER_FUNCTION_EVAL)
        await self._calls.shut()
        await self.code.stop()
        if self._workspace:
            recorder.begin("diff")
            await self._workspace.take_diff()
        recorder.begin("scoring")
        self._requests.end_agent()
        self._spending.close()
        await self._finish_traces()
        queries = {check.WhichOneof("query") for check in recorder.evidence.checks}
        if recorder.error is None and "evidence" in queries:
            await answer_queries_of(recorder)
        if recorder.error is None and "judge" in queries:
            # The judge has its own time limits, and a wait for it is not this attempt's doing.
            if self._deadline:
                self._deadline.stop()
            await ask_judge(recorder, conditions, self._context)

    async def _prepare_sandbox(self, spec: worker.SandboxSpec) -> None:
        recorder, context = self.recorder, self._context
        try:
            request = open_request(self._ticket, self.attempt.locator, self._conditions, context)
        except Fault:
            recorder.begin("sandbox.create")
            raise
        sandbox = await self._open_sandbox(request)
        self._workspace = Workspace(sandbox, recorder, context.masker)
        self._verifiers = Verifiers(request, self._conditions, context, recorder, self._abort)
        self._teardowns.append((N_("Removing a verifier"), self._verifiers.close_all))
        self._calls.workspace, self._calls.verifiers = self._workspace, self._verifiers
        recorder.begin("sandbox.setup")
        for script in spec.setup_scripts:
            await self._workspace.run_setup(script)
        if spec.has_setup:
            await self._invoke(worker.USER_FUNCTION_SANDBOX_SETUP)
        recorder.begin("ledger.baseline")
        settings = context.settings
        await sandbox.snapshot(
            Snapshot(exclude=settings.ledger_exclude, no_default_excludes=settings.ledger_no_default_excludes)
        )
        self._has_baseline = True

    async def _open_sandbox(self, request: OpenRequest) -> Sandbox:
        def on_retry(error: Error) -> None:
            self.recorder.note(f"creating the sandbox again: {error.message}")

        self.recorder.begin("sandbox.queue")
        spare = self._spare if self._spare and self._spare.is_usable else None
        self._sandbox = sandbox = spare.sandbox if spare else Sandbox(self._context.broker, self._abort)
        self._teardowns.append((N_("Removing a sandbox"), functools.partial(self._release_sandbox, sandbox)))
        if spare:
            await spare.take(self._abort, self._on_creating, on_retry)
        else:
            await sandbox.open(request, self._on_creating, on_retry)
        self._on_creating()
        return sandbox

    async def _prepare_agent(self) -> None:
        recorder, workspace = self.recorder, self._workspace
        agent = self._make_agent(agent_context := self._agent_context())
        if workspace:
            recorder.begin("agent.setup")
            await agent.set_up()
            self.attempt.agent_version = agent_context.agent_version
            recorder.begin("tracing")
            port = await workspace.sandbox.tunnel(functools.partial(self._traces.feed, "sandbox"))
            own = self._conditions.sandbox.settings.env if self._conditions.sandbox else {}
            tracing = {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
                "TRACEPARENT": self._traces.traceparent,
            }
            workspace.env |= {name: value for name, value in tracing.items() if name not in own}
        stop_agent = functools.partial(self.code.stop, spare=1)
        self._calls.turns = Turns(
            agent, workspace, recorder, self._spending, self._requests, self._back_off, stop_agent
        )

    def _agent_context(self) -> AgentContext:
        return AgentContext(
            self._ticket,
            self._conditions.experiment,
            self.code,
            self._workspace,
            self.recorder,
            self._traces,
            self._context.prices,
            self._context.environ,
            report=self._calls.note_partial,
            on_teardown=lambda what, step: self._teardowns.append((what, step)),
            requests=self._requests,
            pass_time=self._pass_time,
        )

    async def _invoke(self, function: worker.UserFunction.ValueType) -> None:
        result = await self.code.invoke(function)
        if result.HasField("skipped"):
            self._skip = result.skipped

    async def _finish_traces(self) -> None:
        evidence = self.recorder.evidence
        known = len(warnings := evidence.warnings)
        await self._traces.finish(evidence, self._context.masker.text)
        self._spending.add_spans(self._traces)
        for warning in warnings[known:]:
            self._callbacks.warn(warning)

    # Time.

    def _on_creating(self, already: float = 0.0) -> None:
        """Starts the clock when the sandbox's creation does. What a spare has `already` taken counts, so that
        an attempt gets as long with one as without."""
        if self._deadline is None:
            self.recorder.begin("sandbox.create")
            deadline = self._start_clock()
            if already:
                deadline.charge(already)

    def _start_clock(self) -> Deadline:
        self._deadline = Deadline(self._conditions.time_allowed, self._clock, self._time_out)
        return self._deadline

    def _clock(self) -> float:
        """The attempt's own time. It stands still while the run is suspended, others block its worker, the
        prices load, or it waits for the pace or for a slot."""
        now = self._context.host.now() if self._waiting_since is None else self._waiting_since
        queued = self._verifiers.waited() if self._verifiers else 0.0
        loading = self._context.prices.loading_time or 0.0
        return now - self.code.held_up() - self._waited - self._requests.waited() - queued - loading

    def _pass_time(self, seconds: float) -> None:
        self.recorder.skip(seconds)
        if self._deadline:
            self._deadline.charge(seconds)
        if self._calls.turns:
            self._calls.turns.pass_time(seconds)

    async def _back_off(self, seconds: float) -> None:
        host = self._context.host
        self._callbacks.pause()
        self._waiting_since = since = host.now()
        try:
            await asyncio.sleep(seconds)
            await self._callbacks.resume()
        finally:
            self._waited += host.now() - since
            self._waiting_since = None

    def _time_out(self) -> None:
        self._requests.time_out()
        self._timed_out = self.recorder.error is None
        seconds = self._deadline.seconds if self._deadline else 0
        message = N_("The attempt timed out after {seconds} s, in {phase}.").format(
            seconds=f"{seconds:g}", phase=self.recorder.phase
        )
        error = new_error("timeout", message, progress=self.recorder.progress)
        if self.recorder.phase == "agent.run" and (outage := self._spending.outage):
            error.owner = OWNER_INFRASTRUCTURE
            add_text(error, "causes", message_of(outage))
        self._abort(error)

    # Ending.

    def _abort(self, error: Error) -> None:
        """Cuts the work short with this error, unless it is over."""
        if self._working:
            self.recorder.fail(error)
            self._cut_short()

    def _cut_short(self) -> None:
        if task := self._working:
            self._working = None
            task.cancel()

    async def _salvage(self) -> None:
        """Stops whatever still runs, the agent's processes first, then keeps what there is."""
        recorder, workspace = self.recorder, self._workspace
        stopping = asyncio.create_task(self.code.stop())
        await self._calls.shut()
        if workspace:
            await workspace.end_agent()
        sandbox_failure = workspace and await tear_down(
            N_("Ending its processes"), workspace.sandbox.kill_all
        )
        stood = await stopping
        if self._timed_out and self.code.link.is_shared_and_silent:
            # Nothing shows whose code held the worker, so the time may not have been this attempt's.
            self.lost_in, recorder.error = recorder.error.phase if recorder.error else "", None
        if self._timed_out and stood and recorder.error:
            recorder.error.source.CopyFrom(stood.source)
            recorder.error.traceback = stood.traceback
        if self._cancelled or (self.lost_in and recorder.error is None):
            return
        if workspace and self._has_baseline and not recorder.evidence.HasField("diff"):
            recorder.begin("diff")
            if failure := sandbox_failure or await tear_down(N_("Taking the diff"), workspace.take_diff):
                set_text(recorder.evidence.diff, "unavailable", message_of(failure))
        if not recorder.evidence.spans_received:
            await self._finish_traces()

    def _conclude(self) -> None:
        """Adds up usage and cost, and gives the verdict if there is to be one."""
        attempt, recorder = self.attempt, self.recorder
        recorder.judged = True
        self._requests.end_agent()
        self._spending.close()
        add_up(attempt, recorder.evidence)
        if recorder.evidence.HasField("requests"):
            attempt.metered.CopyFrom(self._spending.metered())
        self._spending.note_prices(attempt)
        if self._cancelled or (self.lost_in and recorder.error is None):
            return
        if recorder.error:
            attempt.error.CopyFrom(recorder.error)
            _narrow_scope(attempt.error, self._conditions)
        attempt.skip_reason = self._skip or ""
        give_verdict(
            attempt, recorder.evidence, strict=self._conditions.strict, skipped=self._skip is not None
        )
        self._void_if_the_host_was_in_trouble()

    def _void_if_the_host_was_in_trouble(self) -> None:
        """Withdraws the verdict, even a pass: to draw only the others again would tilt the results."""
        attempt = self.attempt
        look = attempt.verdict != VERDICT_PASSED or self._sandbox is not None
        if trouble := self._context.host.trouble_since(self.recorder.began, look=look):
            phase = attempt.error.phase or "scoring"
            causes = [message_of(attempt.error)] if attempt.HasField("error") else []
            withdraw_verdict(attempt, trouble)
            attempt.error.phase = phase
            add_text(attempt.error, "causes", *causes)

    async def _tear_down(self) -> None:
        self.recorder.begin("teardown")
        try:
            for what, step in reversed(self._teardowns):
                if warning := await tear_down(what, step, self._clock):
                    self.recorder.warn(warning)
                await self._calls.shut()
                await self.code.stop()
        finally:
            self._requests.close()
            self.code.close()
            self._traces.close()
            if self._sandbox:
                self._sandbox.hang_up()
            if self._verifiers:
                self._verifiers.hang_up()

    async def _run_eval_teardown(self) -> None:
        self._calls.open, self._calls.turns = True, None
        await self.code.invoke(worker.USER_FUNCTION_EVAL_TEARDOWN)

    async def _release_sandbox(self, sandbox: Sandbox) -> None:
        keep, verdict = self._context.keep_sandbox, self.attempt.verdict
        wanted = keep == KEEP_SANDBOX_ALL or (
            keep == KEEP_SANDBOX_FAILED and verdict in (VERDICT_FAILED, VERDICT_ERRORED)
        )
        if wanted and verdict and sandbox.id:
            await sandbox.keep(keep_seconds(self._context))
            self.attempt.kept_sandbox = sandbox.id
        else:
            await sandbox.destroy()


def _narrow_scope(error: Error, conditions: Conditions) -> None:
    """Keeps a missing image from halting the experiment, if only some of its evals ask for that image."""
    if (
        error.code in _IMAGE_FAULTS
        and error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT
        and conditions.function.environment in conditions.experiment.environments
    ):
        error.failure_class.scope = FAILURE_SCOPE_EVAL
