"""The one rule for reusing a stored attempt, applied at planning and again after taking a lease."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from proveout_common.reads import read_name
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED
from proveout_runner.plan.fingerprint import JUDGE_READ, Basis, changed_parts, judge_digest
from proveout_runner.plan.scope import Conditions, Eval
from proveout_runner.store.attempts import Stored

if TYPE_CHECKING:
    from proveout_runner.agents.agent import Agent, Posting

_MOST_NAMED_PARTS = 3


@dataclass(frozen=True, slots=True)
class Target:
    """One experiment on one eval, as it stands now."""

    eval: Eval
    conditions: Conditions
    basis: Basis
    fingerprint: str
    # Makes what takes the turns, where that is not the experiment's agent.
    stand_in: "Callable[[Posting], Agent] | None" = None


def reusable(target: Target, stored: Iterable[Stored], digests: Mapping[str, str]) -> dict[int, Stored]:
    """The newest attempt of each number that can stand for a new one. `stored` is newest first,
    and `digests` has the present digest of every file in files_to_check."""
    found: dict[int, Stored] = {}
    for one in stored:
        if one.number not in found and _matches(target, one) and not _changed_reads(target, one, digests):
            found[one.number] = one
    return found


def files_to_check(target: Target, stored: Iterable[Stored]) -> Iterator[str]:
    for one in stored:
        if one.reads_json and one.fingerprint == target.fingerprint:
            yield from (path for path in one.reads if path != JUDGE_READ)


def why_not(
    target: Target,
    number: int,
    stored: Sequence[Stored],
    digests: Mapping[str, str],
    bases: Mapping[str, Mapping[str, str]],
) -> str:
    """For an attempt that is not reusable: what is wrong with the stored one that comes closest."""
    same_number = [one for one in stored if one.number == number]
    if not same_number:
        return "new"
    one = next((one for one in same_number if one.fingerprint == target.fingerprint), same_number[0])
    if one.fingerprint != target.fingerprint:
        return changes_in_words(changed_parts(bases.get(one.basis, {}), target.basis.parts) or ["case"])
    if one.verdict not in (VERDICT_PASSED, VERDICT_FAILED):
        return "errored before" if one.verdict == VERDICT_ERRORED else "skipped before"
    if paths := _changed_reads(target, one, digests):
        return changes_in_words(list(dict.fromkeys(map(read_name, paths))))
    return "took longer than the timeout" if _is_affordable(target, one) else "cost more than attempt_budget"


def _matches(target: Target, stored: Stored) -> bool:
    timeout = target.conditions.timeout
    return (
        stored.fingerprint == target.fingerprint
        and stored.verdict in (VERDICT_PASSED, VERDICT_FAILED)
        and (timeout is None or stored.duration <= timeout)
        and _is_affordable(target, stored)
    )


def _is_affordable(target: Target, stored: Stored) -> bool:
    """One that today's attempt_budget would have stopped cannot stand for a new one."""
    budget = target.conditions.experiment.attempt_budget
    return not budget or stored.cost is None or stored.cost < budget


def _changed_reads(target: Target, stored: Stored, digests: Mapping[str, str]) -> list[str]:
    return [
        path
        for path, digest in stored.reads.items()
        if digest != (judge_digest(target.conditions.judge) if path == JUDGE_READ else digests.get(path))
    ]


def changes_in_words(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED_PARTS
    return ", ".join(names[:_MOST_NAMED_PARTS]) + (f" and {more} more" if more > 0 else "") + " changed"
