"""An attempt of an ordinary run whose grading failed before, and whose turns are not paid for again.

The cheapest sound way is taken: the judge is asked what it had not answered, or else the turns are replayed.
Only if they cannot be, and the error cannot have been the reply's doing, does the agent run.
"""

import asyncio
from collections.abc import Mapping

from proveout_common.results.owners import SOME_SERVER_FAILED, owner_of
from proveout_common.rpc.faults import LOST_BLOB, Fault, as_fault
from proveout_protos.model_pb2 import OWNER_EVAL, VERDICT_ERRORED, Attempt, Evidence
from proveout_runner.agents.registry import make_agent
from proveout_runner.attempt.context import RunCallbacks, RunContext
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.scoring import add_up, ask_judge, unjudged
from proveout_runner.attempt.supervision import SupervisedAttempt
from proveout_runner.checks.verdict import give_verdict
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.model.scheduling import Ticket
from proveout_runner.model.target import Target
from proveout_runner.modes.regrade.regrade import Regrade
from proveout_runner.plan.originals import Original
from proveout_runner.plan.reuse import Step, step_after
from proveout_runner.store.attempts import NewAttempt, Stored, read_attempt
from proveout_runner.store.store import Store


class Finishing(SupervisedAttempt):
    def __init__(
        self,
        ticket: Ticket,
        target: Target,
        run_context: RunContext,
        callbacks: RunCallbacks,
        *,
        original: Original,
        store: Store,
        hook_reads: Mapping[str, str],
        replayed: dict[tuple[str, str], bool],
    ) -> None:
        """`replayed` is the run's: by experiment and function, whether the old turns are kept."""
        super().__init__(ticket, target, make_agent, run_context, callbacks)
        self._original = original
        self._store = store
        self._replayed = replayed
        self._regrade = Regrade(
            ticket, target, run_context, callbacks, original=original, store=store, hook_reads=hook_reads
        )
        self._judging: asyncio.Task[None] | None = None

    async def run(self) -> NewAttempt | None:
        if ungraded := self._original.ungraded:
            return await self._finish(ungraded)
        return await self._grade_with_the_new_eval()

    def cancel(self) -> None:
        super().cancel()
        self._regrade.cancel()
        if self._judging:
            self._judging.cancel()

    async def _finish(self, ungraded: Stored) -> NewAttempt | None:
        old, evidence = ungraded.attempt, await self._evidence(ungraded)
        self.redraws = old.redraws
        if evidence is None:
            return await super().run()
        if _lacks_only_the_judge(old, evidence):
            return await self._judge(ungraded, evidence)
        new = await self._regrade.run()
        self.cost = 0.0
        if new is None:
            return None
        if new.attempt.error.code != DIVERGED:
            new.is_result = new.attempt.verdict != VERDICT_ERRORED or step_after(new.attempt) is not Step.RUN
            return new
        if not _may_be_the_replys_doing(old, new.attempt):
            self.cost = None
            return await super().run()
        attempt, recorder = self._copy(ungraded, evidence)
        attempt.ClearField("judge_cost")
        kept = await self._seal(attempt, recorder)
        kept.is_result = False
        return kept

    async def _grade_with_the_new_eval(self) -> NewAttempt | None:
        """Either all of a function's attempts keep their turns, or all are drawn anew. If a refusal that may
        be the agent's doing comes too late for that, it stands, and the results have no pass rate."""
        function = (self._ticket.experiment, self._target.eval.function.id)
        if self._replayed.get(function, True):
            if (new := await self._regrade.run()) is None:
                return None
            is_refused = new.attempt.error.code == DIVERGED
            if (new.is_result or not is_refused) and self._replayed.setdefault(function, not is_refused):
                self.cost = 0.0
                return new
        return await super().run()

    async def _evidence(self, stored: Stored) -> Evidence | None:
        """None if the store has lost it."""
        try:
            _, evidence = await self._store.query(read_attempt, self._store.blobs, stored.attempt.locator)
        except Fault as fault:
            if fault.code not in LOST_BLOB:
                raise
            return None
        return evidence

    async def _judge(self, ungraded: Stored, evidence: Evidence) -> NewAttempt | None:
        attempt, recorder = self._copy(ungraded, evidence)
        conditions, self.cost = self._target.conditions, 0.0
        for field in ("error", "failed_check", "judge_cost", "scores"):
            attempt.ClearField(field)
        recorder.show("scoring")
        for check in unjudged(evidence):
            check.ClearField("judgement")
            check.ClearField("seen")
        for check in evidence.checks:
            if check.HasField("judgement"):
                # It was paid for then.
                check.judgement.cost = 0.0
        # A text on which the judge always fails must not halt every run.
        self._judging = asyncio.create_task(ask_judge(recorder, conditions, self._run_context, halts=False))
        await asyncio.wait([self._judging])
        if self._cancelled:
            return None
        if failure := self._judging.exception():
            attempt.error.CopyFrom(as_fault(failure).error)
            attempt.error.phase = "scoring"
        attempt.ClearField("usage")
        add_up(attempt, evidence)
        give_verdict(attempt, evidence, strict=conditions.strict, skipped=bool(attempt.skip_reason))
        return await self._seal(attempt, recorder)

    def _copy(self, stored: Stored, evidence: Evidence) -> tuple[Attempt, Recorder]:
        attempt = stored.attempt
        attempt.regraded_from = attempt.regraded_from or attempt.locator
        attempt.previous_verdict, attempt.kept_sandbox = attempt.verdict, ""
        attempt.MergeFrom(self._blank())
        recorder = Recorder(lambda *status: self._callbacks.show(self._ticket, *status), self._callbacks.warn)
        recorder.evidence, recorder.reads = evidence, dict(stored.reads)
        return attempt, recorder


def _may_be_the_replys_doing(ungraded: Attempt, replay: Attempt) -> bool:
    if ungraded.error.failure_class.reason == SOME_SERVER_FAILED:
        # Unless the same replies have now taken the eval past it.
        return replay.turns <= ungraded.turns
    return owner_of(ungraded.error) == OWNER_EVAL


def _lacks_only_the_judge(attempt: Attempt, evidence: Evidence) -> bool:
    error = attempt.error
    if error.phase != "scoring" or not unjudged(evidence):
        return False
    return error.code.startswith("judge-") or error.code == "check-unavailable"
