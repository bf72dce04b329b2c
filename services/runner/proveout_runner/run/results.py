"""Gathers a run's verdicts, tells the user's reporters, and works out the completion, gates and exit code."""

import asyncio
import time
from collections.abc import Iterator

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import add_text, new_warning
from proveout_protos import model_pb2 as model
from proveout_protos.model_pb2 import Attempt, RunResult
from proveout_protos.runner_pb2 import RunEvent, RunOptions
from proveout_protos.worker_pb2 import AttemptList, Report
from proveout_runner.feedback.feed import Feed
from proveout_runner.feedback.reducer import Judged, Queued
from proveout_runner.model.recalled import add_recalled
from proveout_runner.model.scheduling import Reuse, Skip, SkipReason, Ticket
from proveout_runner.plan.planner import Planned
from proveout_runner.stats.summary import Tally
from proveout_runner.store.attempts import Stored
from proveout_runner.workers.link import WorkerLost
from proveout_runner.workers.pool import Workers

_ROUNDING = 1e-9
# These end a run early, but are nobody's mistake in using proveout.
_STORE_FAILURES = ("disk-full", "store-failed")
# Once the run is over: how long one call may take before the rest are given up.
_PATIENCE = 30.0
_ATTEMPTS_PER_CALL = 20


class Reporters:
    """Tells the user's reporters, one call at a time. They are best-effort: nothing here can fail a run."""

    def __init__(self, workers: Workers, feed: Feed, run: str) -> None:
        self._workers = workers
        self._feed = feed
        self._attempts: asyncio.Queue[Attempt] = asyncio.Queue()
        self._calls = 0
        self._task = asyncio.create_task(self._relay(run))

    def attempt(self, attempt: Attempt) -> None:
        self._attempts.put_nowait(attempt)

    async def finish(self, result: RunResult) -> None:
        finishing = asyncio.create_task(self._finish(result))
        try:
            with self._feed.waiting("hook", N_("Waiting for the reporters.")):
                calls = -1
                while calls != self._calls and not finishing.done():
                    calls = self._calls
                    await asyncio.wait([finishing], timeout=_PATIENCE)
            if not finishing.done():
                message = N_("A reporter did not return within {seconds} s, so the rest was not reported.")
                self._warn(message.format(seconds=f"{_PATIENCE:.0f}"))
        finally:
            finishing.cancel()
            self._task.cancel()

    async def _finish(self, result: RunResult) -> None:
        await self._attempts.join()
        await self._report(Report(result=result))

    async def _relay(self, run: str) -> None:
        await self._report(Report(started=run))
        while True:
            batch = [await self._attempts.get()]
            while len(batch) < _ATTEMPTS_PER_CALL and not self._attempts.empty():
                batch.append(self._attempts.get_nowait())
            await self._report(Report(attempts=AttemptList(attempts=batch)))
            for _ in batch:
                self._attempts.task_done()

    async def _report(self, report: Report) -> None:
        try:
            message, result = (await self._workers.shared()).call()
            message.report.CopyFrom(report)
            await result
        except (WorkerLost, Fault):
            problem = N_("The worker was lost while it told the reporters, so they may have missed results.")
            self._warn(problem)
        self._calls += 1

    def _warn(self, message: str) -> None:
        self._feed.warn(new_warning("reporter-failed", message, key=message))


class Results:
    """Announces a run's attempts, and sums them up for each experiment that has a plan."""

    def __init__(self, run: str, feed: Feed) -> None:
        self.reporters: Reporters | None = None
        self._run = run
        self._feed = feed
        self._tallies: dict[str, Tally] = {}
        self._recalled = model.Recalled()

    def expect(self, planned: Planned, *, announce: bool) -> None:
        """Counts a plan's attempts as queued, and then moves on those that it reuses or skips."""
        experiment = planned.scope.spec.id
        self._tallies[experiment] = Tally(experiment)
        self._feed.tell(Queued(experiment, planned.total))
        for stored in planned.reused:
            self.add_reused(stored, announce=announce)
        if planned.exited_early or planned.cut_short:
            self._feed.tell(Skip(experiment, planned.exited_early, SkipReason.EARLY_EXIT))

    def add_new(self, ticket: Ticket, attempt: Attempt) -> None:
        self._feed.tell(Judged(ticket, attempt.verdict))
        if attempt.HasField("recalled") and not attempt.regraded_from:
            add_recalled(self._recalled, attempt.recalled)
        self._announce(attempt)

    def add_reused(self, stored: Stored, *, announce: bool = True) -> None:
        attempt = stored.parse()
        attempt.reused = True
        # Whoever kept it may have removed it since.
        attempt.kept_sandbox = ""
        self._feed.tell(Reuse(Ticket(attempt.experiment, attempt.eval, attempt.number)))
        if announce:
            self._announce(attempt)

    def conclude(self, options: RunOptions, *, interrupted: bool, error: model.Error | None) -> RunResult:
        state = self._feed.state
        progress = state.progress(time.monotonic())
        counts, unstarted = progress.counts, state.unstarted
        if not options.dry_run:
            # A run that ended before or outside its scheduler still has attempts queued.
            left = counts.queued + counts.running + counts.elsewhere
            counts.queued = counts.running = counts.elsewhere = 0
            counts.skipped += left
            unstarted += left
        result = RunResult(
            run=self._run,
            completion=_completion(unstarted, interrupted, error),
            counts=counts,
            unstarted=unstarted,
            cost=state.cost,
            cost_is_partial=state.cost_is_partial,
            judge_cost=state.judge_cost,
            judge_cost_is_partial=state.judge_cost_is_partial,
            recalled=self._recalled if self._recalled.requests else None,
            duration=progress.elapsed,
            warnings=state.warnings.values(),
            error=error,
        )
        if not options.dry_run:
            for experiment, tally in self._tallies.items():
                result.experiments.append(tally.summary(cut_short=experiment in state.cut_short))
                add_text(result, "missed_gates", *_missed_gates(result.experiments[-1], options))
        result.exit_code = _exit_code(result)
        return result

    def _announce(self, attempt: Attempt) -> None:
        if (tally := self._tallies.get(attempt.experiment)) is not None:
            tally.add(attempt)
        self._feed.publish(RunEvent(attempt=attempt))
        if self.reporters:
            self.reporters.attempt(attempt)


def _completion(unstarted: int, interrupted: bool, error: model.Error | None) -> model.Completion.ValueType:
    if error:
        return model.COMPLETION_INCOMPLETE if error.code in _STORE_FAILURES else model.COMPLETION_FAULTED
    if interrupted:
        return model.COMPLETION_INTERRUPTED
    return model.COMPLETION_INCOMPLETE if unstarted else model.COMPLETION_COMPLETE


def _missed_gates(summary: model.ExperimentSummary, options: RunOptions) -> Iterator[str]:
    if summary.never_passed and not options.allow_failures:
        evals = N_("1 eval") if summary.never_passed == 1 else N_("{count} evals")
        message = N_("{experiment}: {evals_words} never passed.")
        yield message.format(
            experiment=summary.id, evals_words=evals.format(count=f"{summary.never_passed:,}")
        )
    if not options.HasField("min_pass_rate"):
        return
    wanted, least = f"--min-pass-rate {options.min_pass_rate:g}", options.min_pass_rate - _ROUNDING
    low, high = f"{summary.pass_rate:.4g}", f"{summary.pass_rate_at_best:.4g}"
    if summary.has_refusals:
        message = N_("{experiment}: a regrade refused attempts, so there is no pass rate to meet {wanted}.")
        yield message.format(experiment=summary.id, wanted=wanted)
    elif not (summary.HasField("pass_rate") and (summary.passed or summary.failed)):
        is_cut_short = summary.cut_short and not summary.HasField("pass_rate")
        why = N_("early exit cut sampling short") if is_cut_short else N_("no attempt was judged")
        message = N_("{experiment}: {why_words}, so there is no pass rate to meet {gate}.")
        yield message.format(experiment=summary.id, why_words=why, gate=wanted)
    elif summary.pass_rate < least < summary.pass_rate_at_best:
        message = N_(
            "{experiment}: it is not known whether {wanted} is met. "
            "The pass rate is from {low} to {high}, since some errors are not the agent's. Run again."
        )
        yield message.format(experiment=summary.id, wanted=wanted, low=low, high=high)
    elif summary.pass_rate < least:
        message = N_("{experiment}: the pass rate is {rate}, under {gate}.")
        yield message.format(experiment=summary.id, rate=low, gate=wanted)


def _exit_code(result: RunResult) -> int:
    if result.completion == model.COMPLETION_COMPLETE:
        return 1 if result.missed_gates else 0
    return {model.COMPLETION_INTERRUPTED: 130, model.COMPLETION_FAULTED: 2}.get(result.completion, 1)
