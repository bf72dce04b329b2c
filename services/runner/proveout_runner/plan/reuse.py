"""Whether a stored attempt is reused and, if not, why. It is asked at planning, and again under a lease.

These are the reasons that `run --dry-run` gives, in the order in which they are looked for, and what decides:

    --force, --keep-sandbox     reuse_is_off           Nothing is reused.
    new                         why_not                No attempt of that number is stored.
    ... changed                 changes                A part of its fingerprint, a read or a limit has.
    ... changed                 _survey_reads          Another attempt of the eval read that.
    a regrade refused ...       _survey                It is discarded with a group of others.
    the worker lacked ...       _survey                The same.
    regraded without ...        _why_stale             Its record cannot vouch for it.
    --rerun                     is_redrawn             The user wants its verdict drawn again.
    the agent calls ...         servers.py             That server may have changed.
    errored before, ...         step_after             Nothing has changed, but it has no outcome to keep.

The newest attempt that was made under today's conditions decides. To draw some attempts again because of
how they came out would tilt the pass rate, so the rule never does that unless `--rerun` asks: it keeps an
outcome, good or bad, or it discards all that were drawn alike. fingerprint.py says what a fingerprint holds.
"""

import enum
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proveout_common.results.owners import owner_of, reached_the_agent
from proveout_common.results.reads import change_names, read_name
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import OWNER_AGENT, OWNER_EVAL, VERDICT_ERRORED, VERDICT_SKIPPED, Attempt
from proveout_protos.runner_pb2 import RunOptions
from proveout_runner.model.regrading import DIVERGED, is_unchecked_regrade
from proveout_runner.model.target import JUDGE_READ, Conditions, Target, judge_digest, tokens_in
from proveout_runner.plan.fingerprint import changed_parts
from proveout_runner.store.attempts import NO_RUN, Stored

LIMITS = ("timeout", "attempt_budget", "max_requests", "max_tokens")
# Why an attempt runs that has no result yet.
NEW = N_("new")

_MOST_NAMED_PARTS = 3
# After these, the stored turns may not be what the agent would have done.
_SPOILS_THE_TURNS = (DIVERGED, "setup-lost", "disk-full", "out-of-descriptors")
# Grading that ended so would take as long, or do as much harm, each time that it was tried.
_NOT_WORTH_GRADING_AGAIN = ("timeout", "worker-crashed", "sandbox-out-of-memory")


_REFUSED_REGRADE = N_("a regrade refused attempts of this eval")
_LOST_SETUP = N_("the worker lacked the experiment's setup")


class Step(enum.Enum):
    """What a run does about a stored attempt: keep it, grade its stored turns again, or run it anew."""

    KEEP = enum.auto()
    GRADE = enum.auto()
    RUN = enum.auto()


def reuse_is_off(options: RunOptions) -> str:
    """The flag that turns reuse off, if there is one."""
    return "--force" if options.force else "--keep-sandbox" if options.keep_sandbox else ""


def step_after(attempt: Attempt) -> Step:
    """What to do about an attempt for which nothing has changed, going by how it ended."""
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


class _Group(NamedTuple):
    """Attempts of one run that are discarded together, since which of them show the cause is chance."""

    # What `--dry-run` says of them. Empty if it names the reads that changed.
    reason: str
    run: int
    # The eval or the basis that they share, if the group is narrower than the run.
    shared: str = ""


class ReuseRule:
    """Judges one experiment's stored attempts against its targets."""

    def __init__(
        self,
        targets: Mapping[str, Target],
        history: Mapping[str, Sequence[Stored]],
        digests: Mapping[str, str],
        bases: Mapping[str, Mapping[str, str]],
        *,
        rerun: Collection[int] = (),
        keeps_partial_regrades: bool = False,
        unvouched: Mapping[int, str] | None = None,
    ) -> None:
        """`targets` and `history` are by eval, the latter newest first. `digests` has the present digest of
        all in files_to_check, `bases` the parts of each stored basis, and `rerun` the verdicts that are to
        be drawn again. `unvouched` is as servers.py gives it."""
        self.unvouched = unvouched or {}
        self.targets, self.history, self.digests, self.bases = targets, history, digests, bases
        self._rerun = rerun
        self._keeps_partial_regrades = keeps_partial_regrades
        # What another run stores from now on is a new draw already.
        self._last_seq = max((stored[0].seq for stored in history.values()), default=0)
        # What is discarded: groups, and all that were made under a limit. Each has the names of its changes.
        self._discarded: dict[_Group | Limit, list[str]] = {}
        # The limits that broke off some agent's turn, and are higher now.
        self.outgrown_limits: set[Limit] = set()
        self._unchanged_runs: dict[int, bool] = {}
        by_basis = {target.basis.digest: target for target in targets.values()}
        for eval_id, stored in history.items():
            selected = targets.get(eval_id)
            for one in stored:
                self._survey(one, selected or by_basis.get(one.basis))
            if selected and len(stored) > 1:
                self._survey_reads(selected, stored)

    def deciding(self, target: Target, stored: Iterable[Stored]) -> dict[int, Stored]:
        """The newest attempt of each number that was made under today's conditions."""
        found: dict[int, Stored] = {}
        for one in stored:
            if one.number not in found and one.run != NO_RUN and not self._why_stale(target, one):
                found[one.number] = one
        return found

    def step(self, stored: Stored) -> Step:
        """What to do about an attempt that decides."""
        if self.is_redrawn(stored) or stored.verdict == VERDICT_SKIPPED or stored.seq in self.unvouched:
            return Step.RUN
        return step_after(stored.attempt) if stored.verdict == VERDICT_ERRORED else Step.KEEP

    def reusable(self, target: Target, stored: Iterable[Stored]) -> dict[int, Stored]:
        """The attempts to reuse, by number, of those that other runs have stored.

        Among them are those whose grading has failed since the plan: their turns are not paid for again.
        """
        return {
            number: one
            for number, one in self.deciding(target, stored).items()
            if (step := self.step(one)) is Step.KEEP or (step is Step.GRADE and one.seq > self._last_seq)
        }

    def is_redrawn(self, stored: Stored) -> bool:
        """Whether `--rerun` discards an outcome that would have been kept."""
        if stored.verdict not in self._rerun or stored.seq > self._last_seq or stored.seq in self.unvouched:
            return False
        return step_after(stored.attempt) is not Step.RUN

    def why_not(self, target: Target, number: int, stored: Sequence[Stored]) -> str:
        """Why an attempt is not reused: what is wrong with the stored one that comes closest."""
        same_number = [one for one in stored if one.number == number and one.run != NO_RUN]
        if not same_number:
            return NEW
        if (one := self.deciding(target, same_number).get(number)) is None:
            one = next((one for one in same_number if one.fingerprint == target.fingerprint), same_number[0])
            return self._why_stale(target, one)
        if self.is_redrawn(one):
            return "--rerun"
        if server := self.unvouched.get(one.seq):
            return _calls(server)
        if self.step(one) is Step.GRADE:
            return N_("grading failed before")
        return N_("errored before") if one.verdict == VERDICT_ERRORED else N_("skipped before")

    def changes(self, target: Target, stored: Stored) -> list[str]:
        """The names of all that an attempt depended on, and that is no longer the same."""
        if stored.fingerprint != target.fingerprint:
            return changed_parts(self.bases.get(stored.basis, {}), target.basis.parts) or ["case"]
        names = list(dict.fromkeys(self._changed_reads(target, stored)))
        if self._discarded:
            names += [limit.name for limit in self.moved_limits(target, stored)]
        return names

    def moved_limits(self, target: Target, stored: Stored) -> list[Limit]:
        """The attempt's limits that have changed in a way that would have ended some attempt otherwise."""
        attempt = stored.attempt
        accepted = {(one.change, one.now) for one in attempt.accepted}
        moved = (limit for limit in limits_of(attempt, target.conditions) if limit in self._discarded)
        return [limit for limit in moved if (limit.name, repr(limit.new)) not in accepted]

    def _why_stale(self, target: Target, stored: Stored) -> str:
        """Why the attempt was not made under today's conditions. Empty if it was."""
        if names := self.changes(target, stored):
            return _changed(tuple(names))
        for group in _groups_of(stored) if self._discarded else ():
            if group in self._discarded:
                return group.reason or _changed(tuple(self._discarded[group]))
        if target.conditions.sandbox and is_unchecked_regrade(stored.attempt):
            return N_("regraded without knowing all that the agent changed")
        if stored.verdict == VERDICT_ERRORED and stored.attempt.lacks_reads and not self._vouch(stored.run):
            return N_("errored before")
        return ""

    def _survey(self, stored: Stored, target: Target | None) -> None:
        """Discards the groups that are spoilt by how this attempt ended. _groups_of says who is in each."""
        error = stored.attempt.error if stored.verdict == VERDICT_ERRORED else None
        if error and error.code == "setup-lost":
            # Its failure went uncounted, so the passes on that worker cannot count either.
            self._discard(_Group(_LOST_SETUP, stored.run))
        if target is None:
            return
        limits = upsetting_limits(stored, target.conditions)
        if error and error.phase == "agent.run" and stored.eval in self.targets:
            self.outgrown_limits.update(one for one in limits if one.old and not 0 < one.new < one.old)
        if stored.run == NO_RUN or stored.basis != target.basis.digest:
            return
        if error is None or step_after(stored.attempt) is not Step.RUN:
            # To redraw only those that a limit stopped would tilt the results.
            for limit in limits:
                self._discard(limit)
        elif error.code == DIVERGED and error.phase != "agent.setup" and not self._keeps_partial_regrades:
            # It may have been refused for what its agent did.
            self._discard(_Group(_REFUSED_REGRADE, stored.run, stored.basis))

    def _survey_reads(self, target: Target, stored: Sequence[Stored]) -> None:
        """Discards all of an eval's attempts in a run if something that one of them read has changed.

        Which of them read it is chance, and may be whether they failed.
        """
        alike = {(one.run, one.reads_json): one for one in stored if one.fingerprint == target.fingerprint}
        for one in alike.values():
            if names := self._changed_reads(target, one):
                self._discard(_Group("", one.run, one.eval), names)

    def _discard(self, group: _Group | Limit, names: Sequence[str] = ()) -> None:
        self._discarded[group] = list(dict.fromkeys([*self._discarded.get(group, ()), *names]))

    def _changed_reads(self, target: Target, stored: Stored) -> list[str]:
        digests, judge = self.digests, target.conditions.judge
        return [
            read_name(path)
            for path, digest in stored.reads.items()
            if digest != (judge_digest(judge) if path == JUDGE_READ else digests.get(path))
        ]

    def _vouch(self, run: int) -> bool:
        """Whether all that a run's attempts read is unchanged. One whose reads were lost goes by that."""
        if run not in self._unchanged_runs:
            others = [
                self._changed_reads(target, one)
                for eval_id, target in self.targets.items()
                for one in self.history.get(eval_id, ())
                if one.run == run and one.fingerprint == target.fingerprint and not one.attempt.lacks_reads
            ]
            self._unchanged_runs[run] = bool(others) and not any(others)
        return self._unchanged_runs[run]


def _groups_of(stored: Stored) -> Iterator[_Group]:
    yield _Group("", stored.run, stored.eval)
    if stored.attempt.regraded_from:
        yield _Group(_REFUSED_REGRADE, stored.run, stored.basis)
    if stored.attempt.lacked_setup:
        yield _Group(_LOST_SETUP, stored.run)


def upsetting_limits(stored: Stored, conditions: Conditions) -> list[Limit]:
    """The limits that stopped the attempt and would not today, or that would today and did not."""
    budget = conditions.experiment.attempt_budget
    is_too_slow = stored.duration > conditions.time_allowed
    is_too_dear = bool(budget) and (stored.cost or 0) >= budget
    spec = conditions.experiment
    # The search of the bytes saves parsing each attempt to see whether it names a limit that it reached.
    may_be_limited = spec.max_requests or spec.max_tokens or b"max_" in stored.summary
    if not (is_too_slow or is_too_dear or may_be_limited or stored.verdict == VERDICT_ERRORED):
        return []
    attempt = stored.attempt
    time, money, requests, tokens = limits_of(attempt, conditions)
    code = attempt.error.code
    upsets = {
        time: time.new > (time.old or stored.duration) if code == "timeout" else is_too_slow,
        money: is_too_dear != (code == "attempt-budget-spent"),
        requests: _upsets(attempt, requests, attempt.metered.requests),
        # A request may begin only while a token is left.
        tokens: _upsets(attempt, tokens, tokens_in(attempt.metered) + 1),
    }
    return [limit for limit, does in upsets.items() if does and limit.old != limit.new]


def _upsets(attempt: Attempt, limit: Limit, needed: int) -> bool:
    """Whether a limit on requests or tokens might end the attempt otherwise now, given what it `needed`."""
    if attempt.limit_reached == limit.name or attempt.error.code == "limit-unenforceable":
        return True
    is_tighter = bool(limit.new) and not 0 < limit.old <= limit.new
    return is_tighter and (needed > limit.new or not attempt.HasField("metered"))


def limits_of(attempt: Attempt, conditions: Conditions) -> tuple[Limit, ...]:
    return (
        Limit("timeout", attempt.timeout, conditions.time_allowed),
        Limit("attempt_budget", attempt.attempt_budget, conditions.experiment.attempt_budget),
        Limit("max_requests", attempt.max_requests, conditions.experiment.max_requests),
        Limit("max_tokens", attempt.max_tokens, conditions.experiment.max_tokens),
    )


def files_to_check(target: Target, stored: Iterable[Stored]) -> Iterator[str]:
    """The keys of the reads whose present digests it takes to judge these attempts."""
    for one in stored:
        if one.reads_json and one.fingerprint == target.fingerprint:
            yield from (path for path in one.reads if path != JUDGE_READ)


def first_changes(names: Sequence[str]) -> str:
    """Names the first few, and counts the rest."""
    first, more = change_names(names[:_MOST_NAMED_PARTS]), len(names) - _MOST_NAMED_PARTS
    return N_("{parts} and {count} more").format(parts=first, count=more) if more > 0 else first


# Thousands of attempts may have the same reason.
@functools.lru_cache(maxsize=64)
def _calls(server: str) -> str:
    return N_("the agent calls {server} and has no version").format(server=server)


@functools.lru_cache(maxsize=64)
def _changed(names: tuple[str, ...]) -> str:
    return N_("{parts} changed").format(parts=first_changes(names))
