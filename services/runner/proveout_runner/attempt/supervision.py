"""Sees one attempt through to a result, even if its worker is lost on the way.

When a worker dies and nobody knows whose code did it, each attempt that was on it runs again on a
worker of its own. The one that kills that worker too is errored, and the rest get their true verdicts.
An experiment's setup is never repeated, so a failure on a worker that did not run it proves nothing.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from proveout_common.results.owners import is_unknown, owner_of
from proveout_common.rpc.faults import Fault, as_fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_error, new_warning
from proveout_protos.model_pb2 import (
    OWNER_INFRASTRUCTURE,
    VERDICT_ERRORED,
    VERDICT_FAILED,
    Attempt,
    Check,
    Diagnostic,
    Error,
    Evidence,
    SandboxSettings,
)
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.attempt.context import RunCallbacks, RunContext
from proveout_runner.attempt.lifecycle import Lifecycle
from proveout_runner.attempt.opening import Spare
from proveout_runner.attempt.recorder import Recorder
from proveout_runner.attempt.scoring import unjudged
from proveout_runner.broker.faults import BROKER_LOST, is_being_cancelled
from proveout_runner.checks.verdict import give_verdict
from proveout_runner.evidence.masking import Masker
from proveout_runner.evidence.rewriting import LONGEST_VALUE, cut_long_values
from proveout_runner.model.agent_spec import OWN_CODE_KINDS, kind_of
from proveout_runner.model.regrading import note_named_server, replayable
from proveout_runner.model.scheduling import Ticket
from proveout_runner.model.target import Target
from proveout_runner.model_requests.recall import Recall
from proveout_runner.store.answers import Answers
from proveout_runner.store.attempts import NewAttempt, new_locator
from proveout_runner.store.store import Store
from proveout_runner.workers.link import WorkerLink

_REFUSED = re.compile(r"Connection refused|ECONNREFUSED|Failed to connect to|\[Errno 99\]")
_NO_TMP = re.compile(r"\s.?/tmp/\S{0,200}: Permission denied|Permission denied: '/tmp/|denied, \w+ '/tmp/")
_SEARCHED = 10_000

_MOST_TRIES = 4


class AttemptInputs(NamedTuple):
    """What the dispatcher has for an attempt that is to start."""

    ticket: Ticket
    run_context: RunContext
    callbacks: RunCallbacks
    # A sandbox that was created for it ahead of time. Only its first try may take it.
    spare: Spare | None
    store: Store
    # What the experiment's setup has read in this run.
    hook_reads: Mapping[str, str]


class SupervisedAttempt:
    """An attempt as a run sees it: started once, with at most one result, however many tries that takes."""

    def __init__(
        self, inputs: AttemptInputs, target: Target, make_agent: Callable[[AgentContext], Agent]
    ) -> None:
        self._ticket, self._run_context, self._callbacks, self._spare, self._store, self._hook_reads = inputs
        self._target = target
        self._make_agent = make_agent
        self._lifecycle: Lifecycle | None = None
        self._cancelled = False
        # Over all tries, with or without a result. What was recalled is not in it.
        self.cost: float | None = None
        self.reached_agent = False
        # How many kept outcomes `--rerun` has discarded for it.
        self.redraws = 0
        # Where its model requests are recalled from and kept. None if they are not.
        self.answers: Answers | None = None

    async def run(self) -> NewAttempt | None:
        """Returns the result to store, or None if cancelled. Raises a Fault only if the store fails."""
        workers, alone, tries = self._run_context.workers, False, 0
        while not self._cancelled:
            tries += 1
            try:
                lifecycle = await (self._try_alone() if alone else self._try_on(await workers.shared()))
            except Fault as fault:
                return None if self._cancelled else await self.errored(fault.error)
            except asyncio.CancelledError as stray:
                # A task group passes over a cancelled task, so the run would wait for this one for ever.
                if is_being_cancelled():
                    raise
                return None if self._cancelled else await self.errored(as_fault(stray).error)
            attempt, link = lifecycle.attempt, lifecycle.code.link
            is_paid_for = lifecycle.recorder.evidence.turns or attempt.cost
            if attempt.error.code == BROKER_LOST and tries < _MOST_TRIES and not is_paid_for:
                message = N_("A broker was lost. Its attempts whose agent had not begun are being run again.")
                self._callbacks.warn(new_warning(BROKER_LOST, message))
                continue
            if workers.set_up_on.get(self._ticket.experiment, link) is not link:
                attempt.lacked_setup = True
            if attempt.verdict == VERDICT_FAILED and attempt.lacked_setup:
                attempt.ClearField("score")
                return await self.errored(_setup_lost(), lifecycle)
            if attempt.verdict:
                if link.lost:
                    attempt.lacks_reads = True
                return await self._seal(attempt, lifecycle.recorder)
            if self._cancelled:
                break
            fate = await workers.pool.fate(link)
            suspect = bool(lifecycle.code.handle) and not link.culprit_known
            if (suspect and link.attempts_at_loss == 1) or tries == _MOST_TRIES:
                message = N_("While it ran this attempt, the worker {fate_words}").format(fate_words=fate)
                error = new_error("worker-crashed", message, phase=lifecycle.lost_in)
                if not suspect or link.attempts_at_loss > 1 or link.was_killed_from_outside:
                    error.owner = OWNER_INFRASTRUCTURE
                attempt.lacks_reads = True
                return await self.errored(error, lifecycle)
            alone = alone or suspect
            self._callbacks.warn(_restart_warning(link, fate))
        return None

    def cancel(self) -> None:
        self._cancelled = True
        if self._lifecycle:
            self._lifecycle.cancel()

    async def errored(self, error: Error, so_far: Lifecycle | None = None) -> NewAttempt:
        """The result of an attempt that failed outside its own phases."""
        attempt = so_far.attempt if so_far else self._blank()
        recorder = so_far.recorder if so_far else Recorder(lambda *_: None, self._callbacks.warn)
        attempt.error.CopyFrom(error)
        give_verdict(attempt, recorder.evidence, strict=False, skipped=False)
        return await self._seal(attempt, recorder)

    async def _try_alone(self) -> Lifecycle:
        self._callbacks.show("worker.restart", "")
        async with self._run_context.workers.lone() as (link, _):
            return await self._try_on(link)

    async def _try_on(self, link: WorkerLink) -> Lifecycle:
        attempt, spare, self._spare = self._blank(), self._spare, None
        spec, mask = self._target.conditions.experiment, self._run_context.masker.text
        recall = (
            Recall(self.answers, self._ticket, spec.agent.version, self.redraws, mask)
            if self.answers
            else None
        )
        self._lifecycle = lifecycle = Lifecycle(
            attempt, self._target, self._make_agent, link, self._run_context, self._callbacks, spare, recall
        )
        if self._cancelled:
            lifecycle.cancel()
        try:
            await lifecycle.run()
        finally:
            self._lifecycle = None
        self.reached_agent = self.reached_agent or bool(lifecycle.recorder.evidence.turns)
        spent = attempt.cost if attempt.HasField("cost") else None
        if recall and recall.is_used:
            turns = lifecycle.recorder.evidence.turns
            await recall.close(
                has_outcome=bool(attempt.verdict) and not is_unknown(attempt),
                was_cancelled=self._cancelled,
                is_its_own=not any(turn.reply.has_shared_sender for turn in turns),
                chose_to_give_up=kind_of(spec.agent) in OWN_CODE_KINDS and not _was_stopped(attempt),
            )
            if recall.recalled.requests:
                attempt.recalled.CopyFrom(recall.recalled)
                # A function agent's own figure may also hold what its tools cost.
                may_spend_more = spec.agent.HasField("function") and recall.recalled.HasField("cost")
                is_free = not (recall.went_live or may_spend_more)
                spent = 0.0 if is_free else spent and max(0.0, round(spent - recall.recalled.cost, 12))
            attempt.redraws = recall.redraws
        if spent is not None:
            self.cost = (self.cost or 0.0) + spent
        return lifecycle

    def _blank(self) -> Attempt:
        experiment, eval_id, number = self._ticket
        conditions = self._target.conditions
        spec = conditions.experiment
        return Attempt(
            experiment=experiment,
            eval=eval_id,
            number=number,
            locator=self._spare.locator if self._spare else new_locator(),
            run=self._run_context.run,
            started_at=time.time(),
            model=spec.model,
            agent=spec.agent.name,
            timeout=conditions.time_allowed,
            attempt_budget=spec.attempt_budget,
            max_requests=spec.max_requests,
            max_tokens=spec.max_tokens,
            redraws=self.redraws,
        )

    async def _seal(self, attempt: Attempt, recorder: Recorder) -> NewAttempt:
        """Masks the result, then cuts it to size for the store. Nothing unmasked gets past this point."""
        target, masker, evidence = self._target, self._run_context.masker, recorder.evidence
        if is_errored := attempt.verdict == VERDICT_ERRORED:
            attempt.turns = len(evidence.turns)
            if attempt.error.code == "check-unavailable" and any(
                not one.optional for one in unjudged(evidence)
            ):
                attempt.error.owner = OWNER_INFRASTRUCTURE
            attempt.error.owner = owner_of(attempt.error)
        if sandbox := target.conditions.sandbox:
            note_named_server(evidence.diff, sandbox.settings.reach)
            if is_errored or attempt.verdict == VERDICT_FAILED:
                for hint in _closed_hints(sandbox.settings, evidence):
                    self._callbacks.warn(hint)
        # A turn that never ended has not said what it used.
        if recorder.agent_use is not None and not (is_errored and attempt.error.phase == "agent.run"):
            attempt.agent_use.CopyFrom(recorder.agent_use)
        if recorder.servers:
            attempt.servers[:] = recorder.servers
        encoded = evidence.SerializeToString()
        both = attempt.SerializeToString() + encoded
        # The run's id is as long as a key, and would have every attempt searched for one.
        run = attempt.run.encode()
        if len(both) > LONGEST_VALUE or masker.may_change(both.replace(run, b""), recorder.blobs):
            await _mask_and_cut(attempt, recorder, masker)
            encoded = evidence.SerializeToString()
        if evidence.turns:
            attempt.replayable = replayable(attempt, evidence)
        return NewAttempt(
            attempt,
            encoded + await self._run_context.sources.as_evidence(target.conditions.function.source.file),
            fingerprint=target.fingerprint,
            basis=target.basis.digest,
            case_digest=target.eval.case_digest,
            reads=recorder.reads,
            blobs=recorder.blobs,
        )


def _closed_hints(sandbox: SandboxSettings, evidence: Evidence) -> Iterator[Diagnostic]:
    """Names the remedy where an attempt may have failed at something that is closed to its sandbox. The
    program that was refused cannot say that. No verdict rests on these matches."""
    said = "\n".join(text[-_SEARCHED:] for one in evidence.commands for text in (one.stdout, one.stderr))
    if not sandbox.reach and _REFUSED.search(said):
        message = N_(
            "A program in the sandbox could not connect. A server on your machine is closed to it, "
            'unless the sandbox names that, as in network=["*", "localhost:8000"].'
        )
        yield new_warning("sandbox-connection-refused", message)
    if sandbox.provider == "local" and _NO_TMP.search(said):
        message = N_(
            "A program in the sandbox was refused /tmp, which is closed without bubblewrap. "
            "Have it use $TMPDIR, install bubblewrap, or use docker()."
        )
        yield new_warning("sandbox-tmp-closed", message)


async def _mask_and_cut(attempt: Attempt, recorder: Recorder, masker: Masker) -> None:
    evidence = recorder.evidence
    whole = _turn_records(evidence)
    if recorder.blobs:
        await asyncio.to_thread(masker.blobs, evidence, recorder.blobs)
    masker.message(attempt, evidence)
    # A later run puts these to the judge, and must have them whole.
    questions = [(one, one.judge.SerializeToString()) for one in unjudged(evidence) if _awaits_a_judge(one)]
    cut_long_values(attempt)
    cut_long_values(evidence)
    for check, question in questions:
        check.judge.ParseFromString(question)
    if altered := {turn for turn, _ in whole - _turn_records(evidence)}:
        evidence.provenance.altered_turns.extend(sorted(altered))


def _awaits_a_judge(check: Check) -> bool:
    return check.judgement.is_outage or not check.HasField("judgement")


def _turn_records(evidence: Evidence) -> set[tuple[int, bytes]]:
    """All that a replay takes from each turn. A file is there by its digest."""
    records = {(turn.index, turn.SerializeToString()) for turn in evidence.turns}
    return records | {(changes.turn, changes.SerializeToString()) for changes in evidence.diff.turns}


def _setup_lost() -> Error:
    message = N_(
        "A check failed, but the worker that ran the experiment's setup had died, with all that the setup "
        "left in it. The fault may not be the agent's. Mend or leave out what killed it, and run again."
    )
    return new_error("setup-lost", message, phase="scoring")


def _restart_warning(link: WorkerLink, fate: str) -> Diagnostic:
    what = N_("was killed, since one attempt's code would not stop.") if link.culprit_known else fate
    message = N_("Attempts that shared a worker are being run again. That worker {fate_words}").format(
        fate_words=what
    )
    return new_warning("worker-restarted", message)


def _was_stopped(attempt: Attempt) -> bool:
    """Whether a limit or the budget ended its agent, and with it the requests under way."""
    return bool(attempt.limit_reached) or attempt.error.code == "attempt-budget-spent"
