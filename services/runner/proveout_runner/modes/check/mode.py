"""Carries a check out. It takes no lease and reuses nothing, so it is in no run's way."""

import asyncio
import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from proveout_common.rpc.faults import Fault
from proveout_protos.model_pb2 import Attempt, Diagnostic, Error, RunResult
from proveout_protos.runner_pb2 import RunOptions
from proveout_protos.worker_pb2 import ExperimentSpec
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.attempt.context import RunContext
from proveout_runner.attempt.supervision import SupervisedAttempt
from proveout_runner.feedback.feed import Feed
from proveout_runner.feedback.reducer import Judged, Queued, Spent
from proveout_runner.model.scheduling import Requeue, Start, Ticket
from proveout_runner.model.target import Target
from proveout_runner.modes.check.probes import FINDINGS, IDLE, REFERENCE, Probe
from proveout_runner.modes.check.probing import AbsentJudge, Examination, Subject
from proveout_runner.run.hooks import Hooks
from proveout_runner.store.attempts import NewAttempt, insert_probe
from proveout_runner.store.store import Store

if TYPE_CHECKING:
    from proveout_protos.judge_pb2_grpc import JudgeAsyncStub

import re
from collections.abc import Hashable, Mapping

from proveout_protos.worker_pb2 import AgentSpec
from proveout_runner.model.target import Basis, Conditions
from proveout_runner.plan.scope import Scope


def remove_agents(scopes: Sequence[Scope]) -> None:
    """After this, nothing is left from which an agent could be installed or called."""
    for scope in scopes:
        scope.spec.agent.CopyFrom(AgentSpec(kind="probe"))
        scope.spec.ClearField("attempt_budget")


def find_subjects(scopes: Sequence[Scope], sources: Mapping[str, str]) -> list[Subject]:
    """`sources` has the text of each eval's file."""
    subjects: dict[Hashable, Subject] = {}
    for scope in scopes:
        keys = {name: _what_counts(conditions, sources) for name, conditions in scope.conditions.items()}
        for one in scope.evals:
            target = Target(one, scope.conditions[one.function.id], Basis("", {}), "")
            subject = subjects.setdefault((one.id, keys[one.function.id]), Subject(target, []))
            subject.experiments.append(scope.spec.id)
    return list(subjects.values())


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


_REFERENCE_RUNS = 3


class Probing:
    def __init__(
        self,
        subjects: Sequence[Subject],
        probes: Sequence[Probe],
        options: RunOptions,
        max_concurrency: int,
        *,
        isolated: Container[tuple[str, str]],
        run_context: RunContext,
        store: Store,
        hooks: Hooks,
        feed: Feed,
    ) -> None:
        """`isolated` is by experiment id and function id."""
        if not options.check.judge:
            run_context = dataclasses.replace(run_context, judge=cast("JudgeAsyncStub", AbsentJudge()))
        self._subjects = subjects
        self._probes = probes
        self._runs = options.runs or _REFERENCE_RUNS
        self._max_concurrency = max_concurrency
        self._isolated = isolated
        self._run_context = run_context
        self._store = store
        self._hooks = hooks
        self._feed = feed
        self._slots = asyncio.Semaphore()
        self._setup_error: Error | None = None
        self._cancels: set[Callable[[], object]] = set()
        self._stopped = False
        self._fault: Fault | None = None
        # The ids of the evals that had each outcome.
        self._findings: defaultdict[int, set[str]] = defaultdict(set)
        # For each eval, the attempts that are counted as queued: at first, as many as it is likely to need.
        self._expected: Counter[tuple[str, str]] = Counter()

    async def run(self) -> None:
        for subject in self._subjects:
            self._expect(
                subject.experiments[0], subject.target.eval.id, self._likely_attempts(subject.target)
            )
        for _, group in itertools.groupby(self._subjects, lambda subject: subject.experiments[0]):
            if not self._stopped:
                await self._probe_experiment(list(group))
        if self._fault:
            raise self._fault

    def interrupt(self) -> None:
        self._stopped = True
        for cancel in self._cancels:
            cancel()

    def conclude(self, result: RunResult) -> None:
        for outcome, sentence in FINDINGS.items():
            if count := len(self._findings[outcome]):
                result.missed_gates.append(sentence.format(count=f"{count:,}"))
                result.exit_code = result.exit_code or 1

    async def _probe_experiment(self, subjects: Sequence[Subject]) -> None:
        spec, waiting = subjects[0].target.conditions.experiment, iter(subjects)
        limit = min(self._max_concurrency, spec.max_concurrency or self._max_concurrency)
        self._slots = asyncio.Semaphore(limit)
        try:
            await self._set_up(spec)
            async with asyncio.TaskGroup() as group:
                for _ in range(min(limit, len(subjects))):
                    group.create_task(self._examine_each(waiting))
        finally:
            await self._hooks.tear_down(spec)

    async def _set_up(self, spec: ExperimentSpec) -> None:
        setup = asyncio.create_task(self._hooks.set_up(spec))
        self._cancels.add(setup.cancel)
        await asyncio.wait([setup])
        self._setup_error = None if setup.cancelled() else setup.result()

    async def _examine_each(self, subjects: Iterator[Subject]) -> None:
        for subject in subjects:
            experiment, one = subject.experiments[0], subject.target.eval
            isolated = (experiment, one.function.id) in self._isolated
            checked = await Examination(subject, self._probes, self._runs, isolated, self._attempt).run()
            if self._stopped:
                # Some of its probes may be missing, so nothing is said of it.
                return
            self._expect(experiment, one.id, -self._expected[experiment, one.id])
            for result in checked.probes:
                self._findings[result.outcome].add(one.id)
            self._feed.checked(checked)

    async def _attempt(
        self,
        target: Target,
        stand_in: Callable[[AgentContext], Agent],
        probe: str,
        number: int,
        counts: Callable[[NewAttempt], bool],
    ) -> Attempt | None:
        ticket = Ticket(target.conditions.experiment.id, target.eval.id, number)
        shown = ticket._replace(eval=f"{ticket.eval} ({probe})")
        async with self._slots:
            if self._stopped:
                return None
            if not self._expected[ticket[:2]]:
                self._expect(*ticket[:2], 1)
            self._expected[ticket[:2]] -= 1
            self._feed.tell(Start(shown))
            supervised = SupervisedAttempt(
                ticket, target, stand_in, self._run_context, _Watch(self._feed, shown)
            )
            try:
                new = await self._supervise(supervised)
                if new and counts(new):
                    return await self._announce(new, probe, shown)
            except Fault as fault:
                self._fault = self._fault or fault
                self.interrupt()
        self._feed.tell(Requeue(shown))
        self._expected[ticket[:2]] += 1
        return None

    async def _supervise(self, supervised: SupervisedAttempt) -> NewAttempt | None:
        self._cancels.add(supervised.cancel)
        try:
            return await (supervised.errored(self._setup_error) if self._setup_error else supervised.run())
        finally:
            self._cancels.discard(supervised.cancel)

    async def _announce(self, new: NewAttempt, probe: str, shown: Ticket) -> Attempt:
        attempt = new.attempt
        attempt.probe = probe
        attempt.ClearField("model")
        await self._store.put_blobs(new.take_blobs())
        await self._store.query(insert_probe, new)
        judge_cost = attempt.judge_cost if attempt.HasField("judge_cost") else None
        self._feed.tell(Spent(attempt.cost, partial=False, judge_cost=judge_cost))
        self._feed.tell(Judged(shown, attempt.verdict))
        self._feed.attempt(attempt)
        return attempt

    def _likely_attempts(self, target: Target) -> int:
        references = self._runs * (REFERENCE in self._probes and target.eval.function.has_reference)
        others = {IDLE, *self._probes} - {REFERENCE}
        return references + (len(others) if target.conditions.sandbox else 1)

    def _expect(self, experiment: str, eval_id: str, more: int) -> None:
        self._expected[experiment, eval_id] += more
        self._feed.tell(Queued(experiment, more))


@dataclasses.dataclass(frozen=True, slots=True)
class _Watch:
    """Oversees one attempt. One that backs off keeps its slot."""

    feed: Feed
    shown: Ticket

    def show(self, ticket: Ticket, phase: str, note: str) -> None:
        self.feed.state.show(self.shown, phase, note)

    def warn(self, warning: Diagnostic) -> None:
        self.feed.warn(warning)

    def pause(self, ticket: Ticket) -> None:
        pass

    async def resume(self, ticket: Ticket) -> None:
        pass
