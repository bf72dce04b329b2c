"""The mode of `proveout check`: which evals it probes, and how it keeps out of every run's way."""

import asyncio
import dataclasses
import difflib
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from proveout_common.text.i18n import N_
from proveout_common.text.templates import add_text
from proveout_protos.model_pb2 import RunResult
from proveout_protos.runner_pb2 import CheckOptions, RunEvent, StartRunRequest
from proveout_runner.attempt.supervision import AttemptInputs
from proveout_runner.feedback.feed import Feed
from proveout_runner.feedback.reducer import Queued
from proveout_runner.model.faults import bad_option
from proveout_runner.model.scheduling import Claim, Ticket, Workload
from proveout_runner.model.target import Basis, Conditions, Target
from proveout_runner.modes.check.cheats import BLANK_LINE, CHEATS
from proveout_runner.modes.check.probes import FINDINGS, IDLE, REFERENCE, Probe
from proveout_runner.modes.check.probing import AbsentJudge, ProbeAttempt, ProbedEval
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.scope import Scope
from proveout_runner.run.mode import Mode
from proveout_runner.run.planning import Prepared
from proveout_runner.schedule.stages import Job, StagedScheduler
from proveout_runner.store.attempts import forget_check, insert_probe
from proveout_runner.store.leases import Answer, Claimed, LeaseHolder, Request, Write, Written
from proveout_runner.store.store import Store

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub

_REFERENCE_RUNS = 3
_MOST_BEATS_PER_LEASE = 12
_ALL = "all"


class _WithoutLeases(LeaseHolder):
    """A check's place in the store. It takes no lease or slot, reuses nothing, and stores attempts apart."""

    def exchange(self, requests: Sequence[Request]) -> Sequence[Answer]:
        # By its heartbeat, other runs know that its teardowns are not theirs to run.
        if self._now() - (self._last_beat or 0.0) > self._lease_seconds / _MOST_BEATS_PER_LEASE:
            super().exchange([])
        answers: list[Answer] = []
        for request in requests:
            if isinstance(request, Claim):
                answers.append(Claimed(request.ticket, token=0))
            elif isinstance(request, Write):
                insert_probe(self._database, request.new)
                answers.append(Written(request.ticket, accepted=True))
        return answers

    def leave(self) -> None:
        super().leave()
        forget_check(self._database, self.run)


class CheckMode(Mode):
    lease_holder = _WithoutLeases

    def __init__(self, request: StartRunRequest) -> None:
        self._options = request.options
        # What a reference spends is no part of any group's budget.
        request.options.ClearField("group")
        self._work: list[tuple[Workload, Iterator[Job]]] = []
        # What each ticket stands for, from when it is queued until its attempt is made.
        self._queued: dict[Ticket, tuple[ProbedEval, Probe]] = {}
        # The ids of the evals that had each outcome.
        self._findings: defaultdict[int, set[str]] = defaultdict(set)

    async def select(self, scopes: Sequence[Scope], store: Store) -> Sequence[Scope]:
        """Takes the agents out, so that nothing is left from which one could be installed or called."""
        self._probes = _choose(self._options.check)
        for scope in scopes:
            for name in ("agent", "attempt_budget", "max_requests", "max_tokens"):
                scope.spec.ClearField(name)
        return scopes

    async def plan(self, prepared: Prepared) -> Sequence[Planned]:
        """Finds the evals to probe, each once for all experiments that give it the same conditions.

        Their attempts are no experiment's results, so it returns no plans.
        """
        runs, found = self._options.runs or _REFERENCE_RUNS, dict[Hashable, ProbedEval]()
        for scope in prepared.scopes:
            spec, own = scope.spec, deque[ProbedEval]()
            keys = {
                name: _what_counts(one, prepared.catalog.sources) for name, one in scope.conditions.items()
            }
            for one in scope.evals:
                function = one.function.id
                if (key := (one.id, keys[function])) not in found:
                    # With no fingerprint, nothing could ever reuse its attempts.
                    target = Target(one, scope.conditions[function], Basis("", {}), "")
                    isolated = (spec.id, function) in prepared.images.isolated
                    found[key] = ProbedEval(target, self._probes, runs, isolated)
                    own.append(found[key])
                found[key].experiments.append(spec.id)
            if own:
                prepared.feed.tell(Queued(spec.id, sum(probed.likely_attempts for probed in own)))
                has_hooks = spec.has_setup or spec.has_teardown
                workload = Workload(spec.id, {}, spec.max_concurrency or None, has_hooks=has_hooks)
                self._work.append((workload, self._jobs(own, prepared.feed)))
        return []

    def scheduler(self, plans: Sequence[Planned], max_concurrency: int) -> StagedScheduler:
        return StagedScheduler(self._work, max_concurrency)

    def attempt(self, inputs: AttemptInputs) -> ProbeAttempt:
        if not self._options.check.judge:
            judge = cast("JudgeAsyncStub", AbsentJudge())
            inputs = inputs._replace(run_context=dataclasses.replace(inputs.run_context, judge=judge))
        return ProbeAttempt(inputs, *self._queued.pop(inputs.ticket))

    def conclude(self, result: RunResult) -> None:
        """Makes a missed gate of each kind of finding."""
        for outcome, sentence in FINDINGS.items():
            if count := len(self._findings[outcome]):
                add_text(result, "missed_gates", sentence.format(count=f"{count:,}"))
                result.exit_code = result.exit_code or 1

    def _jobs(self, evals: deque[ProbedEval], feed: Feed) -> Iterator[Job]:
        # Each is let go once it is checked, with the files that it has learnt.
        while evals:
            yield self._job(evals.popleft(), feed)

    def _job(self, probed: ProbedEval, feed: Feed) -> Job:
        """Yields one eval's stages as tickets, keeps the run's counts true, and publishes what it found.

        An interrupted check never gets to the end, so nothing is said of an eval that lacks some probes.
        """
        experiment, eval_id, counted = probed.experiments[0], probed.target.eval.id, probed.likely_attempts
        for stage in probed.stages():
            if (more := probed.attempts_made + len(stage) - counted) > 0:
                feed.tell(Queued(experiment, more))
                counted += more
            tickets = {
                Ticket(experiment, f"{eval_id} ({probe.name})", number): (probed, probe)
                for probe, number in stage
            }
            self._queued |= tickets
            yield list(tickets)
        feed.tell(Queued(experiment, probed.attempts_made - counted))
        checked = probed.result()
        for result in checked.probes:
            self._findings[result.outcome].add(eval_id)
        # After its last attempt, which the dispatcher announces once the scheduler has returned.
        asyncio.get_running_loop().call_soon(feed.publish, RunEvent(checked=checked))


def _what_counts(conditions: Conditions, sources: Mapping[str, str]) -> Hashable:
    """All of an experiment, its agent apart, that could change what becomes of a probe."""
    spec, sandbox, function = conditions.experiment, conditions.sandbox, conditions.function
    has_hooks = spec.has_setup or spec.has_teardown or (sandbox is not None and sandbox.has_setup)
    # The code of an eval's helpers is not at hand, and may read anything.
    has_helpers = any(part.startswith("module ") for part in function.parts)
    source = sources.get(function.source.file, "")
    return (
        sandbox and sandbox.SerializeToString(deterministic=True),
        conditions.strict,
        has_hooks and tuple(sorted(part for part in spec.parts.items() if part[0] != "agent code")),
        (has_helpers or re.search(r"\.flags\b", source) is not None) and spec.flags_json,
        re.search(r"\.model\b", source) is not None and spec.model,
    )


def _choose(options: CheckOptions) -> list[Probe]:
    """The probes that the options ask for. Raises a Fault for an unknown name, or if none is left."""
    probes = (REFERENCE, IDLE, BLANK_LINE, *CHEATS)
    names = [probe.name for probe in probes]
    for name in (*(one for one in options.probes if one != _ALL), *options.skip):
        if name not in names:
            message = N_("No probe is called {name}. There are: {names}.")
            nearest_first = difflib.get_close_matches(name, names, n=1)
            listed = ", ".join(dict.fromkeys([*nearest_first, *names]))
            raise bad_option(message.format(name=repr(name), names=listed))
    wanted = names if _ALL in options.probes else options.probes or [one.name for one in probes if one.usual]
    chosen = set(wanted).difference(options.skip)
    if not chosen:
        raise bad_option(N_("Every probe is skipped, so there is nothing to check."))
    # Where doing nothing or next to nothing passes, a cheat's pass shows nothing.
    if chosen - {REFERENCE.name, IDLE.name}:
        chosen |= {IDLE.name, BLANK_LINE.name}
    return [probe for probe in probes if probe.name in chosen]
