"""The attempts that are made from a stored one: a replay, and the finishing of a grading that failed."""

import asyncio
from collections.abc import Callable

from proveout_common.results.owners import SOME_SERVER_FAILED, owner_of
from proveout_common.results.reads import split_key
from proveout_common.rpc.faults import LOST_BLOB, Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error
from proveout_protos.model_pb2 import (
    OWNER_AGENT,
    OWNER_EVAL,
    OWNER_INFRASTRUCTURE,
    VERDICT_ERRORED,
    Attempt,
    Evidence,
)
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.attempt.journal import is_unrecorded
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.scoring import add_up, ask_judge, unjudged
from proveout_runner.attempt.supervision import AttemptInputs, SupervisedAttempt
from proveout_runner.checks.verdict import give_verdict, withdraw_verdict
from proveout_runner.model.regrading import DIVERGED, is_unchecked_regrade
from proveout_runner.model.target import JUDGE_READ, Target
from proveout_runner.plan.acceptance import carried_over
from proveout_runner.plan.originals import Original, agents_reads
from proveout_runner.plan.reuse import Step, step_after
from proveout_runner.run.replay import fidelity
from proveout_runner.run.replay.playback import Playback
from proveout_runner.store.attempts import NewAttempt, Stored, read_attempt
from proveout_runner.store.store import Store


class Replay(SupervisedAttempt):
    """Runs the eval against an original's turns, and then vouches for the verdict or refuses it."""

    def __init__(self, inputs: AttemptInputs, target: Target, original: Original) -> None:
        super().__init__(inputs, target, self._play)
        self._original = original
        self.redraws = original.attempt.redraws
        self._evidence = Evidence()
        self._changed_files: set[str] = set()
        self._playback: Playback | None = None
        self._lacks_a_record = bool(original.obstacle) and not original.is_of_another_agent

    async def run(self) -> NewAttempt | None:
        obstacle = self._original.obstacle or await self._load()
        try:
            if obstacle:
                return await self.errored(new_error(DIVERGED, obstacle, phase="agent.setup"))
            return await super().run()
        finally:
            self.cost, self.reached_agent = 0.0, False

    async def _load(self) -> str:
        """Reads the original's evidence. Returns why it cannot be replayed, or nothing."""
        old = self._original.attempt
        if _was_an_outage(old) and step_after(old) is Step.RUN:
            self._lacks_a_record = True
            message = N_("The original ended in {code}, which was not the agent's fault.")
            return message.format(code=old.error.code)
        if (evidence := await _evidence_of(old, self._store)) is None:
            self._lacks_a_record = True
            return N_("The store has lost the original's evidence.")
        self._evidence, workers, reads = evidence, self._run_context.workers, self._original.stored.reads
        if is_unchecked_regrade(old):
            self._evidence.provenance.outcomes.clear()
        await workers.digest(paths := reads.keys() - {JUDGE_READ})
        self._changed_files = {path for path in paths if workers.digests.get(path) != reads[path]}
        if paths := self._changed_files & self._hook_reads.keys():
            return N_("{path} has changed, and the experiment's setup reads it.").format(path=min(paths))
        return ""

    def _play(self, context: AgentContext) -> Agent:
        stored, error = self._original.stored, self._original.stored.parse().error
        context.agent_version = self._original.attempt.agent_version
        same_files = stored.reads.keys() - self._changed_files
        ending = error if owner_of(error) == OWNER_AGENT else None
        self._playback = Playback(
            context, self._evidence, self._store.blobs, stored.duration, same_files, ending
        )
        return self._playback

    async def _seal(self, attempt: Attempt, recorder: Recorder) -> NewAttempt:
        original = self._original
        attempt.regraded_from = original.attempt.regraded_from or original.attempt.locator
        attempt.previous_verdict = original.verdict
        if recorder.evidence.turns:
            if attempt.verdict != VERDICT_ERRORED and (
                reason := self._objection(recorder) or await self._old_price(recorder)
            ):
                withdraw_verdict(attempt, new_error(DIVERGED, reason, phase="scoring"))
            self._inherit(attempt, recorder)
        if attempt.error.code == DIVERGED and _was_an_outage(original.attempt):
            # Or an outage would come to count against the agent.
            attempt.error.owner = OWNER_INFRASTRUCTURE
        for limit in original.limits:
            setattr(attempt, limit.name, limit.old)
        new = await super()._seal(attempt, recorder)
        new.is_result = attempt.verdict != VERDICT_ERRORED or self._error_replaces_the_original()
        return new

    def _error_replaces_the_original(self) -> bool:
        """Whether this attempt's error becomes the latest result: only if it may be the agent's doing.

        Old verdicts kept for just those attempts would tilt the results, as when an eval now follows a wrong
        answer up.
        """
        if self._original.reusable:
            return False
        return self._lacks_a_record or bool(self._playback and self._playback.got_to_the_agents_work)

    def _objection(self, recorder: Recorder) -> str:
        """Why the verdict may not be what the agent earned, or nothing."""
        workspace = self._playback and self._playback.context.workspace
        if workspace and (reason := fidelity.other_outcome(self._evidence, workspace.journal)):
            return reason
        written = set(self._original.attempt.agent_use.writes)
        for path in recorder.reads:
            if is_unrecorded(path, written) or any(each.startswith(f"{path}/") for each in written):
                message = N_(
                    "The eval reads {path}, which the agent wrote in the project and not in a sandbox."
                )
                return message.format(path=path)
        shared = {*self._evidence.provenance.shared_state, *recorder.evidence.provenance.shared_state}
        if shared:
            message = N_("The eval and the agent share {name}, and one of them changes it.")
            return message.format(name=fidelity.quoted(min(shared)))
        return ""

    async def _old_price(self, recorder: Recorder) -> str:
        """Why the verdict cannot stand, if it rests on the turns' old costs and a price has changed."""
        workers = self._run_context.workers
        prices = self._original.attempt.prices if recorder.cost_counts else {}
        await workers.digest(prices)
        if changed := sorted(key for key, price in prices.items() if workers.digests[key] != price):
            message = N_(
                "The verdict depends on the cost of the turns, and the price of {model} has changed."
            )
            return message.format(model=split_key(changed[0])[1])
        return ""

    def _inherit(self, attempt: Attempt, recorder: Recorder) -> None:
        """Copies all that the agent left beside its turns, so that the new attempt can stand by itself."""
        stored, old = self._original.stored, self._original.attempt
        evidence, original = recorder.evidence, self._evidence
        attempt.agent_use.CopyFrom(old.agent_use)
        if old.HasField("agent_use") or self._target.conditions.experiment.agent.HasField("function"):
            attempt.agent_use.reads.update(agents_reads(stored))
        recorder.reads |= attempt.agent_use.reads
        attempt.servers.extend(old.servers)
        if old.HasField("recalled"):
            attempt.recalled.CopyFrom(old.recalled)
        attempt.accepted.extend(carried_over(old))
        # No replay holds the turns to today's limits on requests.
        attempt.max_requests, attempt.max_tokens = old.max_requests, old.max_tokens
        if original.HasField("requests"):
            evidence.requests.CopyFrom(original.requests)
            attempt.metered.CopyFrom(old.metered)
        attempt.prices.update({**old.prices, **attempt.prices})
        if recorder.cost_counts:
            recorder.reads |= attempt.prices
        evidence.provenance.shared_state.extend(
            set(original.provenance.shared_state).difference(evidence.provenance.shared_state)
        )
        dropped = original.turns[len(evidence.turns) :]
        spans = [
            span
            for span in original.spans
            if not dropped or span.start_unix_nano / 1e9 < old.started_at + dropped[0].start
        ]
        evidence.spans.extend(spans)
        evidence.spans_received += len(spans) if dropped else original.spans_received


class FinishGrading(SupervisedAttempt):
    """An attempt of a plain run whose grading failed before, and whose turns are not paid for again.

    The cheapest sound way is taken: the judge is asked what it had not answered, or else the turns are
    replayed. Only if they cannot be, and the error cannot have been the reply's doing, does the agent run.
    """

    def __init__(
        self,
        inputs: AttemptInputs,
        target: Target,
        original: Original,
        make_agent: Callable[[AgentContext], Agent],
        replayed: dict[tuple[str, str], bool],
    ) -> None:
        """`replayed` is the run's: by experiment and function, whether the old turns are kept."""
        super().__init__(inputs, target, make_agent)
        self._original = original
        self._replayed = replayed
        self._replay = Replay(inputs, target, original)
        self._judging: asyncio.Task[None] | None = None

    async def run(self) -> NewAttempt | None:
        if ungraded := self._original.ungraded:
            return await self._finish(ungraded)
        return await self._grade_with_the_new_eval()

    def cancel(self) -> None:
        super().cancel()
        self._replay.cancel()
        if self._judging:
            self._judging.cancel()

    async def _finish(self, ungraded: Stored) -> NewAttempt | None:
        """Grades the stored turns, where nothing has changed since their grading failed."""
        old, evidence = ungraded.attempt, await _evidence_of(ungraded.attempt, self._store)
        self.redraws = old.redraws
        if evidence is None:
            return await super().run()
        if _lacks_only_the_judge(old, evidence):
            return await self._judge(ungraded, evidence)
        new = await self._replay.run()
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
        attempt.ClearField("judge_cost_is_partial")
        kept = await self._seal(attempt, recorder)
        kept.is_result = False
        return kept

    async def _grade_with_the_new_eval(self) -> NewAttempt | None:
        """Replays the turns for an eval that has been mended, or else runs the agent.

        Either all of a function's attempts keep their turns, or all are drawn anew. If a refusal that may be
        the agent's doing comes too late for that, it stands, and the results have no pass rate.
        """
        function = (self._ticket.experiment, self._target.eval.function.id)
        if self._replayed.get(function, True):
            if (new := await self._replay.run()) is None:
                return None
            is_refused = new.attempt.error.code == DIVERGED
            if (new.is_result or not is_refused) and self._replayed.setdefault(function, not is_refused):
                self.cost = 0.0
                return new
        return await super().run()

    async def _judge(self, ungraded: Stored, evidence: Evidence) -> NewAttempt | None:
        """Asks the judge what it had not answered, and gives the verdict. No user code runs."""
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
                check.judgement.cost, check.judgement.cost_is_partial = 0.0, False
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
        """The stored attempt as a new one of this run, which points back to it."""
        attempt = stored.parse()
        attempt.regraded_from = attempt.regraded_from or attempt.locator
        attempt.previous_verdict, attempt.kept_sandbox = attempt.verdict, ""
        attempt.MergeFrom(self._blank())
        recorder = Recorder(self._callbacks.show, self._callbacks.warn)
        recorder.evidence, recorder.reads = evidence, dict(stored.reads)
        return attempt, recorder


async def _evidence_of(attempt: Attempt, store: Store) -> Evidence | None:
    """A stored attempt's evidence. None if the store has lost it."""
    try:
        _, evidence = await store.query(read_attempt, store.blobs, attempt.locator)
    except Fault as fault:
        if fault.code not in LOST_BLOB:
            raise
        return None
    return evidence


def _was_an_outage(attempt: Attempt) -> bool:
    return attempt.verdict == VERDICT_ERRORED and owner_of(attempt.error) == OWNER_INFRASTRUCTURE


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
