"""The dispatcher: carries out the scheduler's actions, and tells it what came of them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from proveout_common.results.owners import is_unknown
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import message_of, new_warning
from proveout_protos import model_pb2 as model
from proveout_runner.attempt.context import RunCallbacks, RunContext
from proveout_runner.attempt.opening import Spare
from proveout_runner.attempt.supervision import AttemptInputs, SupervisedAttempt
from proveout_runner.feedback.reducer import Spent
from proveout_runner.model import scheduling as m
from proveout_runner.model.scheduling import PairId, Ticket
from proveout_runner.model_requests.pacing import AttemptPacing
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.reuse import files_to_check, reuse_is_off
from proveout_runner.run.hooks import Hooks
from proveout_runner.run.mode import Mode
from proveout_runner.run.planning import Prepared
from proveout_runner.run.prewarm import Prewarmer
from proveout_runner.run.results import Results
from proveout_runner.run.session import StoreSession
from proveout_runner.run.widths import Widths
from proveout_runner.schedule.scheduler import Scheduler
from proveout_runner.store.attempts import NewAttempt, Stored, stored_by_others
from proveout_runner.store.leases import Answer, Claimed, LeaseHolder, Write

_POLL_INTERVAL = 0.2
# Each run reads the leases of all the others, so the more there are, the less often it looks.
_LEASES_POLLED_A_SECOND = 1000
_SMALLEST_WAVE = 16
# From an attempt's start until its first message is in a frame on the way to the worker.
_TICKS_TO_SEND = 3
_HALTS = {model.FAILURE_SCOPE_EVAL: m.Halt.EVAL, model.FAILURE_SCOPE_EXPERIMENT: m.Halt.EXPERIMENT}

# Attempts that can be reused: for each pair that has any, by number.
Found = Mapping[PairId, Mapping[int, Stored]]


class Dispatch:
    def __init__(
        self,
        mode: Mode,
        scheduler: Scheduler,
        plans: Sequence[Planned],
        prepared: Prepared,
        run_context: RunContext,
        session: StoreSession,
        hooks: Hooks,
        results: Results,
    ) -> None:
        feed, max_concurrency = prepared.feed, prepared.max_concurrency
        # The first failure of the store. It ends the run.
        self._fault: Fault | None = None
        self._mode = mode
        by_experiment = {planned.scope.spec.id: planned for planned in plans}
        # For the attempts that replay a stored one.
        self._originals = {
            Ticket(experiment, *place): original
            for experiment, planned in by_experiment.items()
            for place, original in planned.originals.items()
        }
        self._scheduler = scheduler
        self._others = OtherRuns(by_experiment, prepared, session.holder)
        self._run_context = run_context
        self._store = prepared.store
        self._session = session
        self._hooks = hooks
        self._feed = feed
        self._results = results
        self._prewarmer = Prewarmer(
            by_experiment, scheduler, max_concurrency, run_context, self._others.rule_out, feed.warn
        )
        self.widths = Widths(plans, prepared, scheduler, self._tell)
        self._tasks = asyncio.TaskGroup()
        self._done = asyncio.Event()
        self._answers: deque[Answer] = deque()
        self._answered = asyncio.Event()
        # Quick attempts that start together stay in step, and the runner and the worker then take turns.
        # In two waves, each has one to work on while the other has the second.
        self._wave = max(max_concurrency // 2, _SMALLEST_WAVE)
        # Of the grant or the poll that the scheduler is acting on.
        self._token = 0
        self._found: Found = {}
        self._running: dict[Ticket, SupervisedAttempt] = {}
        self._finished: dict[Ticket, Write] = {}
        self._paused: dict[Ticket, asyncio.Event] = {}
        self._setups: list[asyncio.Task[None]] = []
        self._setup_errors: dict[str, model.Error] = {}
        self._doers: dict[type, Callable[[Any], object]] = {
            **dict.fromkeys((m.Claim, m.FreeSlot, m.Release), session.submit),
            **dict.fromkeys((m.Skip, m.Elsewhere, m.Starved), feed.tell),
            m.Spend: session.spend,
            m.Start: self._start,
            m.Resume: lambda action: self._paused.pop(action.ticket).set(),
            m.Cancel: lambda action: self._running[action.ticket].cancel(),
            m.Commit: lambda action: session.submit(self._finished[action.ticket]),
            m.Announce: self._announce,
            m.Reuse: self._reuse_late,
            m.Requeue: self._requeue,
            m.RunSetup: self._start_setup,
            m.RunTeardown: lambda action: self._tasks.create_task(self._tear_down(action.experiment)),
            m.Warn: lambda warn: feed.warn(new_warning(warn.code, warn.message, key=warn.key)),
        }

    async def run(self) -> None:
        """Returns when the scheduler is done. Raises a Fault if the store has failed."""
        self._session.on_answers = self._on_answers
        async with contextlib.aclosing(self._prewarmer), self._tasks:
            work = [self._take_answers(), self._poll(), self.widths.run()]
            if self._run_context.sandbox_capacity:
                work.append(self._prewarmer.run())
            loops = list(map(self._tasks.create_task, work))
            self._act(self._scheduler.begin())
            await self._done.wait()
            for loop in loops:
                loop.cancel()
        self._session.record_paces(self.widths.found())
        if self._fault:
            raise self._fault

    def interrupt(self) -> None:
        for setup in self._setups:
            setup.cancel()
        self._tell(m.Interrupted())

    def _fail(self, fault: Fault) -> None:
        """Ends the run on a failure of the store: nothing more may be paid for if it cannot be stored."""
        if self._fault is None:
            self._fault = fault
            self.interrupt()

    # What attempts may ask: RunCallbacks.

    def _show(self, ticket: Ticket, phase: str, note: str) -> None:
        self._feed.state.show(ticket, phase, note)
        if self._run_context.sandbox_capacity:
            self._prewarmer.note_phase(ticket, phase)

    def _pause(self, ticket: Ticket) -> None:
        if ticket not in self._paused:
            self._paused[ticket] = asyncio.Event()
            self._tell(m.Paused(ticket))

    async def _resume(self, ticket: Ticket) -> None:
        if resumed := self._paused.get(ticket):
            self._tell(m.Rested(ticket))
            await resumed.wait()

    # The scheduler.

    def _tell(self, event: m.Event) -> None:
        self._act(self._scheduler.handle(event))

    def _act(self, actions: Sequence[m.Action]) -> None:
        for action in actions:
            self._doers[type(action)](action)
        if not self._running and self._scheduler.done:
            self._done.set()

    # The store.

    def _on_answers(self, answers: Sequence[Answer], fault: Fault | None) -> None:
        if fault:
            self._fail(fault)
        self._answers += answers
        self._answered.set()

    async def _take_answers(self) -> None:
        while True:
            await self._answered.wait()
            self._answered.clear()
            claims = 0
            while self._answers:
                answer = self._answers.popleft()
                if not isinstance(answer, Claimed):
                    self._tell(m.Committed(answer.ticket) if answer.accepted else m.Refused(answer.ticket))
                    continue
                await self._on_claimed(answer)
                if (claims := claims + 1) % self._wave == 0:
                    for _ in range(_TICKS_TO_SEND):
                        await asyncio.sleep(0)

    async def _on_claimed(self, claimed: Claimed) -> None:
        ticket = claimed.ticket
        if claimed.token is None:
            self._tell(m.Denied(ticket, claimed.leased))
            return
        if claimed.took_over:
            message = N_(
                "Another run died or fell silent while it held some evals, so this run has taken them over."
            )
            self._feed.warn(new_warning("lock-taken-over", message))
        self._found = await self._others.reusable(ticket[:2], claimed.stored) if claimed.stored else {}
        self._token = claimed.token
        passes = _passes(self._found[ticket[:2]]) if self._found else {}
        self._tell(m.Granted(ticket, passes, claimed.spent_by_others))

    async def _poll(self) -> None:
        leased: set[m.PairId] = set()
        while True:
            await asyncio.sleep(max(_POLL_INTERVAL, len(leased) / _LEASES_POLLED_A_SECOND))
            if self._scheduler.needs_polling:
                try:
                    leased = await self._others.leased()
                    self._found = await self._others.results(self._scheduler.awaited - leased)
                    self._tell(m.Polled(leased, {pair: _passes(own) for pair, own in self._found.items()}))
                except Fault as fault:
                    self._fail(fault)

    def _reuse_late(self, action: m.Reuse) -> None:
        stored = self._found[action.ticket[:2]][action.ticket.number]
        self._session.reused_late.append(stored.seq)
        self._results.add_reused(stored)

    def _announce(self, action: m.Announce) -> None:
        ticket, new = action.ticket, self._finished.pop(action.ticket).new
        original = self._originals.get(ticket)
        if original and not new.is_result and (kept := original.reusable or original.ungraded):
            # Or it would be missing from beside the eval's other attempts, which this run replaces.
            self._session.reused_late.append(kept.seq)
        self._results.add_new(ticket, new.attempt)

    def _requeue(self, action: m.Requeue) -> None:
        if self._finished.pop(action.ticket, None) and not self._fault:
            message = N_(
                "This run was silent for too long, and another took evals over. The other's results count."
            )
            self._feed.warn(new_warning("lease-lost", message))
        self._feed.tell(action)

    # Attempts.

    def _start(self, action: m.Start) -> None:
        ticket = action.ticket
        self._feed.tell(action)
        spare = self._prewarmer.start(ticket)
        hook_reads = self._hooks.reads.get(ticket.experiment, {})
        pause, resume = partial(self._pause, ticket), partial(self._resume, ticket)
        show, count_tokens = partial(self._show, ticket), self._feed.state.count_tokens
        pacing = self.widths.start(ticket.experiment)
        callbacks = RunCallbacks(show, self._feed.warn, pause, resume, count_tokens, pacing)
        inputs = AttemptInputs(ticket, self._run_context, callbacks, spare, self._store, hook_reads)
        self._running[ticket] = self._mode.attempt(inputs)
        self._tasks.create_task(self._attempt(ticket, self._token, spare, pacing))

    async def _attempt(self, ticket: Ticket, token: int, spare: Spare | None, pacing: AttemptPacing) -> None:
        supervised = self._running[ticket]
        setup_error = self._setup_errors.get(ticket.experiment)
        try:
            new = await (supervised.errored(setup_error) if setup_error else supervised.run())
            if new and setup_error and ticket in self._originals:
                # Its stored turns wait for a later run.
                new.is_result = False
            if new and (blobs := new.take_blobs()):
                await self._store.put_blobs(blobs)
        except Fault as fault:
            self._fail(fault)
            new = None
        finally:
            if spare:
                await self._prewarmer.discard(spare)
        self._prewarmer.end(ticket)
        self.widths.end(pacing, new.attempt if new else None)
        self._feed.tell(_spent(supervised, new))
        del self._running[ticket]
        self._paused.pop(ticket, None)
        if new is None:
            self._tell(m.Abandoned(ticket, supervised.cost))
            return
        if hook_reads := self._hooks.reads.get(ticket.experiment):
            new.reads = {**hook_reads, **new.reads}
        self._finished[ticket] = Write(ticket, token, new)
        self._tell(_finished(ticket, supervised, new.attempt))

    # Hooks.

    def _start_setup(self, action: m.RunSetup) -> None:
        def on_end(_: object) -> None:
            self._tell(m.SetupEnded(action.experiment, failed=action.experiment in self._setup_errors))

        self._setups.append(self._tasks.create_task(self._set_up(action.experiment)))
        # A callback, since an interrupt may cancel the task before it has begun.
        self._setups[-1].add_done_callback(on_end)

    async def _set_up(self, experiment: str) -> None:
        if error := await self._hooks.set_up(experiment):
            self._setup_errors[experiment] = error

    async def _tear_down(self, experiment: str) -> None:
        await self._hooks.tear_down(experiment)
        self._tell(m.TeardownEnded(experiment))


@dataclass(frozen=True, slots=True)
class OtherRuns:
    """What the other runs on the store hold, and which of their results this run may reuse."""

    plans: Mapping[str, Planned]
    prepared: Prepared
    holder: LeaseHolder

    async def leased(self) -> set[PairId]:
        return await self.prepared.store.call(self.holder.leased_elsewhere)

    async def reusable(self, pair: PairId, stored: Sequence[Stored]) -> Found:
        if not stored or reuse_is_off(self.prepared.request.options):
            return {}
        experiment, eval_id = pair
        target = self.plans[experiment].targets[eval_id]
        await self.prepared.workers.digest(files_to_check(target, stored))
        found = self.plans[experiment].rule.reusable(target, stored)
        return {pair: found} if found else {}

    async def results(self, pairs: Iterable[PairId]) -> Found:
        """What can be reused for these pairs. It takes no lease, as a plan takes none to reuse."""
        evals: dict[str, set[str]] = {}
        for experiment, eval_id in pairs:
            evals.setdefault(experiment, set()).add(eval_id)
        found: dict[PairId, Mapping[int, Stored]] = {}
        for experiment, own in evals.items():
            stored = await self.prepared.store.query(stored_by_others, self.holder.run, experiment, list(own))
            for eval_id, attempts in stored.items():
                found |= await self.reusable((experiment, eval_id), attempts)
        return found

    async def rule_out(self, tickets: Sequence[Ticket]) -> set[Ticket]:
        """The attempts that another run has stored since the plan, or may take: it is on their experiment."""
        try:
            shared = {experiment for experiment, _ in await self.leased()}
            found = await self.results(ticket[:2] for ticket in tickets if ticket.experiment not in shared)
        except Fault:
            # The claims will meet it too, and they decide what it means for the run.
            return set(tickets)
        return {one for one in tickets if one.experiment in shared or one.number in found.get(one[:2], ())}


def _passes(found: Mapping[int, Stored]) -> dict[int, bool | None]:
    return {
        number: None if is_unknown(one.attempt) else one.verdict == model.VERDICT_PASSED
        for number, one in found.items()
    }


def _spent(supervised: SupervisedAttempt, new: NewAttempt | None) -> Spent:
    unknown = supervised.reached_agent and supervised.cost is None
    if new is None:
        return Spent(supervised.cost, unknown)
    attempt = new.attempt
    judge_cost = attempt.judge_cost if attempt.HasField("judge_cost") else None
    return Spent(
        supervised.cost, unknown or attempt.cost_is_partial, judge_cost, attempt.judge_cost_is_partial
    )


def _finished(ticket: Ticket, supervised: SupervisedAttempt, attempt: model.Attempt) -> m.Finished:
    finished = m.Finished(
        ticket, attempt.verdict == model.VERDICT_PASSED, supervised.cost, supervised.reached_agent
    )
    if attempt.HasField("recalled") and not attempt.regraded_from:
        finished.recalled_cost = attempt.recalled.cost
    finished.skipped = attempt.verdict == model.VERDICT_SKIPPED
    if attempt.verdict == model.VERDICT_ERRORED:
        error = attempt.error
        finished.error_code, finished.is_outcome = error.code, not is_unknown(attempt)
        finished.is_replay = bool(attempt.regraded_from)
        finished.error_message = message_of(error)
        finished.halt = _HALTS.get(error.failure_class.scope)
    return finished
