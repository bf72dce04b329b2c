"""The one rule for reusing a stored attempt, applied at planning and again after taking a lease.

The newest attempt that was made under today's conditions decides. To draw some attempts again because of
how they came out would tilt the pass rate, so the rule never does that unless `--rerun` asks: it keeps an
outcome, good or bad, or it discards all that were drawn alike.
"""

import enum
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proveout_common.results.owners import owner_of, reached_the_agent
from proveout_common.results.reads import read_name
from proveout_protos.model_pb2 import (
    OWNER_AGENT,
    OWNER_EVAL,
    VERDICT_ERRORED,
    VERDICT_SKIPPED,
    Attempt,
)
from proveout_runner.model.regrading import DIVERGED, is_unchecked_regrade
from proveout_runner.model.target import JUDGE_READ, Conditions, Target, judge_digest
from proveout_runner.plan.fingerprint import changed_parts
from proveout_runner.store.attempts import NO_RUN, Stored

_MOST_NAMED_PARTS = 3
# After these, the stored turns may not be what the agent would have done.
_SPOILS_THE_TURNS = (DIVERGED, "setup-lost", "disk-full", "out-of-descriptors")
# Grading that ended so would take as long, or do as much harm, each time that it was tried.
_NOT_WORTH_GRADING_AGAIN = ("timeout", "worker-crashed", "sandbox-out-of-memory")


class Step(enum.Enum):
    """What a run does about an attempt that is stored."""

    KEEP = enum.auto()
    # From its stored turns.
    GRADE = enum.auto()
    RUN = enum.auto()


def step_after(attempt: Attempt) -> Step:
    """By how the attempt ended, were nothing changed."""
    if attempt.verdict != VERDICT_ERRORED:
        return Step.RUN if attempt.verdict == VERDICT_SKIPPED else Step.KEEP
    error, owner = attempt.error, owner_of(attempt.error)
    if owner == OWNER_AGENT:
        return Step.KEEP
    broke_a_turn = error.phase == "agent.run" and error.code != "eval-raised"
    if broke_a_turn or error.code in _SPOILS_THE_TURNS or not reached_the_agent(attempt):
        return Step.RUN
    return Step.KEEP if owner == OWNER_EVAL and error.code in _NOT_WORTH_GRADING_AGAIN else Step.GRADE


class Limit(NamedTuple):
    """A limit that was `old` when an attempt was made, and is `new` now. 0 means none."""

    name: str
    old: float
    new: float


class ReuseRule:
    def __init__(
        self,
        targets: Mapping[str, Target],
        history: Mapping[str, Sequence[Stored]],
        digests: Mapping[str, str],
        bases: Mapping[str, Mapping[str, str]],
        *,
        rerun: Collection[int] = (),
        is_regrade: bool = False,
    ) -> None:
        """`history` is all of one experiment's, newest first. `digests` has the present digest of all in
        files_to_check, and `rerun` the verdicts that are to be drawn again."""
        self._digests = digests
        self._bases = bases
        self._rerun = rerun
        # What another run stores from now on is a new draw already.
        self._last_seq = max((stored[0].seq for stored in history.values()), default=0)
        # Those under which some attempt would have ended otherwise than it did.
        self._moved_limits: set[Limit] = set()
        # By run and basis: regrades that refused some attempts for what their agent had done.
        self._partial_regrades: set[tuple[int, str]] = set()
        # Runs in which failures went uncounted, since the worker lacked the experiment's setup.
        self._lost_setups: set[int] = set()
        self._targets, self._history = targets, history
        self._unchanged_runs: dict[int, bool] = {}
        # By eval and run: what has changed of all that those attempts read.
        self._changed_in_run: dict[str, dict[int, list[str]]] = {}
        by_basis = {target.basis.digest: target for target in targets.values()}
        for eval_id, stored in history.items():
            for one in stored:
                if one.verdict == VERDICT_ERRORED and one.attempt.error.code == "setup-lost":
                    self._lost_setups.add(one.run)
                target = targets.get(eval_id) or by_basis.get(one.basis)
                if target and one.run != NO_RUN and one.basis == target.basis.digest:
                    self._survey(one, target.conditions, is_regrade)

    def deciding(self, target: Target, stored: Iterable[Stored]) -> dict[int, Stored]:
        """The newest attempt of each number that was made under today's conditions."""
        found: dict[int, Stored] = {}
        for one in stored:
            if one.number not in found and one.run != NO_RUN and not self._difference(target, one):
                found[one.number] = one
        return found

    def step(self, stored: Stored) -> Step:
        """For an attempt that decides."""
        if self.is_redrawn(stored) or stored.verdict == VERDICT_SKIPPED:
            return Step.RUN
        return step_after(stored.attempt) if stored.verdict == VERDICT_ERRORED else Step.KEEP

    def reusable(self, target: Target, stored: Iterable[Stored]) -> dict[int, Stored]:
        """Also those that another run could not grade since the plan: their turns are not paid for again."""
        return {
            number: one
            for number, one in self.deciding(target, stored).items()
            if (step := self.step(one)) is Step.KEEP or (step is Step.GRADE and one.seq > self._last_seq)
        }

    def is_redrawn(self, stored: Stored) -> bool:
        """Whether `--rerun` discards an outcome that would have been kept."""
        if stored.verdict not in self._rerun or stored.seq > self._last_seq:
            return False
        return step_after(stored.attempt) is not Step.RUN

    def why_not(self, target: Target, number: int, stored: Sequence[Stored]) -> str:
        """For an attempt that is not reusable: what is wrong with the stored one that comes closest."""
        same_number = [one for one in stored if one.number == number and one.run != NO_RUN]
        if not same_number:
            return "new"
        if (one := self.deciding(target, same_number).get(number)) is None:
            one = next((one for one in same_number if one.fingerprint == target.fingerprint), same_number[0])
            return self._difference(target, one)
        if self.is_redrawn(one):
            return "--rerun"
        if self.step(one) is Step.GRADE:
            return "grading failed before"
        return "errored before" if one.verdict == VERDICT_ERRORED else "skipped before"

    def changes(self, target: Target, stored: Stored) -> list[str]:
        """The names of all that an attempt depended on, and that is no longer the same."""
        if stored.fingerprint != target.fingerprint:
            return changed_parts(self._bases.get(stored.basis, {}), target.basis.parts) or ["case"]
        names = list(dict.fromkeys(map(read_name, self._changed_reads(target, stored))))
        return names + self.moved_limits(target, stored)

    def moved_limits(self, target: Target, stored: Stored) -> list[str]:
        """Its limits that have changed in a way that would have ended some attempt otherwise."""
        if not self._moved_limits:
            return []
        attempt = stored.attempt
        accepted = {(one.change, one.now) for one in attempt.accepted}
        moved = (limit for limit in limits_of(attempt, target.conditions) if limit in self._moved_limits)
        return [limit.name for limit in moved if (limit.name, repr(limit.new)) not in accepted]

    def _difference(self, target: Target, stored: Stored) -> str:
        """Why it was not made under today's conditions. Empty if it was."""
        if names := self.changes(target, stored) or self._changes_beside(target, stored):
            return changes_in_words(names)
        if (stored.run, stored.basis) in self._partial_regrades and stored.attempt.regraded_from:
            return "a regrade refused attempts of this eval"
        if stored.run in self._lost_setups and stored.attempt.lacked_setup:
            return "the worker lacked the experiment's setup"
        if target.conditions.sandbox and is_unchecked_regrade(stored.attempt):
            return "regraded without knowing all that the agent changed"
        if stored.verdict == VERDICT_ERRORED and stored.attempt.lacks_reads and not self._vouch(stored.run):
            return "errored before"
        return ""

    def _changed_reads(self, target: Target, stored: Stored) -> list[str]:
        digests, judge = self._digests, target.conditions.judge
        return [
            path
            for path, digest in stored.reads.items()
            if digest != (judge_digest(judge) if path == JUDGE_READ else digests.get(path))
        ]

    def _changes_beside(self, target: Target, stored: Stored) -> list[str]:
        """What has changed for the eval's other attempts of that run. Which of them read it is chance, and
        may be whether they failed."""
        others = self._history.get(target.eval.id, ())
        if len(others) < 2:
            return []
        if (by_run := self._changed_in_run.get(target.eval.id)) is None:
            alike = {
                (one.run, one.reads_json): one for one in others if one.fingerprint == target.fingerprint
            }
            by_run = self._changed_in_run[target.eval.id] = {}
            for one in alike.values():
                by_run.setdefault(one.run, []).extend(map(read_name, self._changed_reads(target, one)))
        return list(dict.fromkeys(by_run.get(stored.run, ())))

    def _vouch(self, run: int) -> bool:
        """Where nobody knows what an attempt used, it goes by all that the others of its run used."""
        if run not in self._unchanged_runs:
            others = [
                self._changed_reads(target, one)
                for eval_id, target in self._targets.items()
                for one in self._history.get(eval_id, ())
                if one.run == run and one.fingerprint == target.fingerprint and not one.attempt.lacks_reads
            ]
            self._unchanged_runs[run] = bool(others) and not any(others)
        return self._unchanged_runs[run]

    def _survey(self, stored: Stored, conditions: Conditions, is_regrade: bool) -> None:
        if stored.verdict != VERDICT_ERRORED or step_after(stored.attempt) is not Step.RUN:
            self._moved_limits.update(upsetting_limits(stored, conditions))
            return
        error = stored.attempt.error
        if error.code == DIVERGED and error.phase != "agent.setup" and not is_regrade:
            self._partial_regrades.add((stored.run, stored.basis))


def upsetting_limits(stored: Stored, conditions: Conditions) -> list[Limit]:
    """The limits that stopped the attempt and would not today, or that would today and did not."""
    budget = conditions.experiment.attempt_budget
    is_too_slow = stored.duration > conditions.time_allowed
    is_too_dear = bool(budget) and (stored.cost or 0) >= budget
    if not (is_too_slow or is_too_dear or stored.verdict == VERDICT_ERRORED):
        return []
    attempt = stored.attempt
    time, money = limits_of(attempt, conditions)
    code = attempt.error.code
    upsets = {
        time: time.new > (time.old or stored.duration) if code == "timeout" else is_too_slow,
        money: is_too_dear != (code == "attempt-budget-spent"),
    }
    return [limit for limit, does in upsets.items() if does and limit.old != limit.new]


def limits_of(attempt: Attempt, conditions: Conditions) -> tuple[Limit, Limit]:
    return (
        Limit("timeout", attempt.timeout, conditions.time_allowed),
        Limit("attempt_budget", attempt.attempt_budget, conditions.experiment.attempt_budget),
    )


def files_to_check(target: Target, stored: Iterable[Stored]) -> Iterator[str]:
    for one in stored:
        if one.reads_json and one.fingerprint == target.fingerprint:
            yield from (path for path in one.reads if path != JUDGE_READ)


def changes_in_words(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED_PARTS
    return ", ".join(names[:_MOST_NAMED_PARTS]) + (f" and {more} more" if more > 0 else "") + " changed"
