"""Finds all that has changed since an attempt was stored, and keeps attempts across accepted changes.

To accept a change is to give an attempt today's digest for that one dependency, and to record the old one
in it. So whatever reads the store sees the attempt as the reuse rule does, and a later change still counts.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from proveout_common.results.reads import read_name
from proveout_core import fingerprint
from proveout_protos.model_pb2 import Acceptance, Attempt
from proveout_runner.model.target import JUDGE_READ, Target, judge_digest, price_key
from proveout_runner.plan.fingerprint import (
    FIRST_VERSION,
    PROVEOUT,
    attempt_fingerprints,
    completed,
    now_reads,
)
from proveout_runner.plan.reuse import LIMITS, ReuseRule, Step, step_after
from proveout_runner.store.attempts import NO_RUN, Stored

# A dependency's key is "case", or one of these and then a part of the basis or a key of the reads.
_CASE, _PART, _READ, _LIMIT = "case", "part ", "read ", "limit"
_IMAGE = _PART + "experiment/image"

# An eval's id and an attempt's number.
Place = tuple[str, int]


class Difference(NamedTuple):
    """One dependency of a stored attempt that has changed: the name that the user sees, and both digests."""

    name: str
    key: str
    was: str
    now: str


class Stale(NamedTuple):
    """The stored attempt closest to one that has to run again, and all that keeps it from reuse."""

    stored: Stored
    differences: Sequence[Difference]

    @property
    def names(self) -> set[str]:
        return {difference.name for difference in self.differences}

    @property
    def is_worth_keeping(self) -> bool:
        return step_after(self.stored.attempt) is not Step.RUN


class Presumed(NamedTuple):
    """What an attempt may depend on, as far as is known without running it: keys of reads, with digests."""

    reads: Mapping[str, str]
    of_the_agent: Mapping[str, str]


@dataclass(frozen=True)
class Records:
    """One experiment's stored attempts, beside what its attempts depend on today."""

    experiment: str
    targets: Mapping[str, Target]
    # By eval, newest first.
    history: Mapping[str, Sequence[Stored]]
    # The present digests of reads, as far as they are known.
    digests: Mapping[str, str]
    # By digest. Accepting adds to them.
    bases: dict[str, Mapping[str, str]]
    # By function id, for the attempts that lack a record.
    presumed: dict[str, Presumed] = field(default_factory=dict)

    def rule(
        self,
        *,
        rerun: Collection[int] = (),
        keeps_partial_regrades: bool = False,
        unvouched: Mapping[int, str] | None = None,
    ) -> ReuseRule:
        records = self.targets, self.history, self.digests, self.bases
        return ReuseRule(
            *records, rerun=rerun, keeps_partial_regrades=keeps_partial_regrades, unvouched=unvouched
        )

    def selected(self) -> Iterator[tuple[Target, Stored]]:
        """Each stored attempt of a selected eval, with its target."""
        for eval_id, target in self.targets.items():
            for stored in self.history.get(eval_id, ()):
                yield target, stored

    def reads(self, attempts: Iterable[Stored]) -> set[str]:
        """The keys whose present digests it takes to say what has changed for these attempts."""
        kinds = {(stored.basis, stored.reads_json): stored for stored in attempts}
        return {key for stored in kinds.values() for key in self._reads_of(stored)} - {JUDGE_READ}

    def lacks_a_record(self, stored: Stored) -> bool:
        """Whether the attempt is of version 0.1.0, which recorded only the project's files."""
        return PROVEOUT not in self.bases.get(stored.basis, {})

    def updated(self, changed: Iterable[Stored]) -> "Records":
        """The same records, with these attempts in place of their old selves."""
        if not (by_seq := {stored.seq: stored for stored in changed}):
            return self
        history = {name: [by_seq.get(one.seq, one) for one in own] for name, own in self.history.items()}
        return replace(self, history=history)

    def stale(self) -> dict[Place, Stale]:
        """What has changed, for each attempt that has no stored one of today's conditions.

        It needs the digests of all their reads.
        """
        found = {
            place: Stale(stored, self._differences(self.targets[place[0]], stored))
            for place, stored in self._closest().items()
        }
        # A limit counts by what it did to all the attempts that are otherwise the same.
        rule = self.updated(self._across(found, None, 0.0)).rule()
        for place, (stored, differences) in found.items():
            target = self.targets[place[0]]
            if moved := rule.moved_limits(target, stored):
                more = [Difference(one.name, _LIMIT, repr(one.old), repr(one.new)) for one in moved]
                found[place] = Stale(stored, [*differences, *more])
        return {place: stale for place, stale in found.items() if stale.differences}

    def accepted(self, stale: Mapping[Place, Stale], names: Collection[str], now: float) -> list[Stored]:
        """The attempts that accepting these changes alters, as they then are."""
        return list(self._across(stale, names, now))

    def reverted(self, attempts: Iterable[Stored]) -> list[Stored]:
        """The attempts of which an accepted change was undone, as they are with today's digests again."""
        found = []
        for stored in attempts:
            values: dict[str, set[str]] = defaultdict(set)
            for one in stored.attempt.accepted:
                values[one.key] |= {one.was, one.now}
            differences = self._differences(target := self.targets[stored.eval], stored)
            if back := [one for one in differences if {one.was, one.now} <= values[one.key]]:
                found.append(self._moved(target, stored, back, None))
        return found

    def names(self) -> set[str]:
        """The names of all that the selected attempts depend on, or did."""
        keys = {_PART + part for target in self.targets.values() for part in target.basis.parts}
        names = {_CASE, *LIMITS}
        for _, stored in self.selected():
            keys.update(_READ + key for key in self._reads_of(stored))
            names.update(one.change for one in stored.attempt.accepted)
        return names | set(map(_name, keys))

    def _reads_of(self, stored: Stored) -> dict[str, str]:
        target = self.targets.get(stored.eval)
        moved = now_reads(self.bases.get(stored.basis, {}), target.basis.parts) if target else {}
        return {**moved, **stored.reads}

    def _closest(self) -> dict[Place, Stored]:
        """For each attempt that has no current result, the stored one that comes closest."""
        rule = self.rule()
        found: dict[Place, Stored] = {}
        for eval_id, target in self.targets.items():
            results = [one for one in self.history.get(eval_id, ()) if one.run != NO_RUN]
            current = rule.deciding(target, results)
            for one in sorted(results, key=lambda one: one.fingerprint != target.fingerprint):
                if one.number not in current:
                    found.setdefault((eval_id, one.number), one)
        return found

    def _across(
        self, stale: Mapping[Place, Stale], names: Collection[str] | None, now: float
    ) -> Iterator[Stored]:
        """The attempts that alter when these changes are accepted, or all changes if `names` is None.

        Beside the closest ones, others that had the same value do, such as a regrade's original.
        """
        for target, stored in self.selected():
            if not (closest := stale.get((stored.eval, stored.number))):
                continue
            wanted = [one for one in closest.differences if names is None or one.name in names]
            if wanted and stored is not closest.stored:
                own = self._differences(target, stored)
                wanted = [one for one in wanted if one in own]
            if wanted:
                yield self._moved(target, stored, wanted, now)

    def _differences(self, target: Target, stored: Stored) -> list[Difference]:
        old = self._dependencies(target, stored)
        new = {_PART + part: digest for part, digest in target.basis.parts.items()}
        new[_CASE] = target.eval.case_digest
        if target.conditions.sandbox and _IMAGE not in new and _IMAGE in old:
            # It could not be had, which is no change to accept.
            new[_IMAGE] = old[_IMAGE]
        for key in old:
            if key.startswith(_READ):
                read = key.removeprefix(_READ)
                is_judge = read == JUDGE_READ
                new[key] = judge_digest(target.conditions.judge) if is_judge else self.digests.get(read, "")
        return [
            Difference(_name(key), key, old.get(key, ""), new.get(key, ""))
            for key in sorted(old.keys() | new.keys())
            if old.get(key, "") != new.get(key, "")
        ]

    def _dependencies(self, target: Target, stored: Stored) -> dict[str, str]:
        parts, reads = completed(self.bases.get(stored.basis, {}), target.basis.parts), self._reads_of(stored)
        return {
            _CASE: stored.case_digest,
            **{_PART + part: digest for part, digest in parts.items()},
            **{_READ + key: digest for key, digest in reads.items()},
        }

    def _moved(
        self, target: Target, stored: Stored, differences: Sequence[Difference], now: float | None
    ) -> Stored:
        """The attempt with today's digests for these differences, recorded as accepted if `now` is given."""
        attempt, case = stored.parse(), stored.case_digest
        parts, reads = dict(self.bases.get(stored.basis, {})), self._reads_of(stored)
        if any((one.key, one.was) == (_PART + PROVEOUT, FIRST_VERSION) for one in differences):
            parts = dict(completed(parts, target.basis.parts))
            reads = self._presume(target, attempt) | reads
        for name, key, was, digest in differences:
            if key == _CASE:
                case = digest
            elif key.startswith(_PART):
                parts[key.removeprefix(_PART)] = digest
            elif key.startswith(_READ):
                reads[read := key.removeprefix(_READ)] = digest
                for copy in (attempt.agent_use.reads, attempt.prices):
                    if read in copy:
                        copy[read] = digest
            if now is not None:
                attempt.accepted.append(Acceptance(change=name, key=key, was=was, now=digest, at=now))
        parts = {part: digest for part, digest in parts.items() if digest}
        basis = target.basis.digest if parts == target.basis.parts else fingerprint(parts)
        self.bases[basis] = parts
        return replace(
            stored,
            fingerprint=attempt_fingerprints([(basis, case)])[0],
            basis=basis,
            case_digest=case,
            reads_json=json.dumps(reads, sort_keys=True) if reads else "",
            summary=attempt.SerializeToString(),
        )

    def _presume(self, target: Target, attempt: Attempt) -> dict[str, str]:
        """Has an attempt that lacks a record depend on all that it may have. Returns those reads."""
        presumed = self.presumed.get(target.eval.function.id, Presumed({}, {}))
        if attempt.HasField("agent_use"):
            attempt.agent_use.reads.update({**presumed.of_the_agent, **attempt.agent_use.reads})
        if attempt.HasField("usage") and (key := price_key(attempt.model)) in self.digests:
            attempt.prices[key] = self.digests[key]
        return {**presumed.reads, **attempt.prices}


def carried_over(original: Attempt) -> Iterator[Acceptance]:
    """The accepted changes that still hold for a regrade of the attempt: all but those to its eval."""
    for one in original.accepted:
        read = one.key.removeprefix(_READ)
        is_read = one.key.startswith(_READ) and (read in original.agent_use.reads or read in original.prices)
        if is_read or one.key == _LIMIT or one.key.startswith(_PART + "experiment/"):
            yield one


def is_an_upgrade_or_a_limit(name: str) -> bool:
    """Whether a change of this name may well have come without the user's meaning to test it."""
    return name in ("proveout", *LIMITS) or name.startswith("package ")


def _name(key: str) -> str:
    if key.startswith(_PART):
        return key.partition("/")[2]
    return read_name(key.removeprefix(_READ)) if key.startswith(_READ) else key
