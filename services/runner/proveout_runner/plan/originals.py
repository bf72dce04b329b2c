"""Picks the original: the stored attempt whose turns are replayed, in a regrade or to finish a grading."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from proveout_common.results.reads import read_name
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import REPLAYABLE_ALL, Attempt, Verdict
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.model.target import JUDGE_READ, Target
from proveout_runner.plan.acceptance import is_an_upgrade_or_a_limit
from proveout_runner.plan.fingerprint import changed_parts
from proveout_runner.plan.reuse import Limit, ReuseRule, Step, first_changes, step_after, upsetting_limits
from proveout_runner.store.attempts import NO_RUN, Stored

_IMAGE = "experiment/image"
_CUT_SHORT = N_("The original was cut short before it had recorded which files the agent read.")


class Original(NamedTuple):
    """A stored attempt that is to be replayed, and what is known of that before anything runs."""

    stored: Stored
    # Of its latest grading, which may be an earlier regrade.
    verdict: Verdict.ValueType
    # Why it cannot be replayed. Empty if only the replay can tell.
    obstacle: str
    # The attempt that a run would keep, or only finish grading. No error of a regrade replaces it.
    reusable: Stored | None = None
    # The old limits that broke off some agent's turn. No replay can give those turns more.
    limits: Collection[Limit] = ()
    # In a run: nothing has changed since its grading failed, and this is the latest try at that.
    ungraded: Stored | None = None

    @property
    def attempt(self) -> Attempt:
        return self.stored.attempt

    @property
    def is_of_another_agent(self) -> bool:
        return self.obstacle not in ("", _CUT_SHORT)

    @property
    def is_promising(self) -> bool:
        """Whether a replay is not known to be refused."""
        return not self.obstacle and step_after(self.attempt) is not Step.RUN

    def stands_for_all(self, target: Target) -> bool:
        """Whether its record answers whatever a check may ask."""
        if replayable := self.attempt.replayable:
            return replayable == REPLAYABLE_ALL
        return target.conditions.sandbox is None


def files_of(rule: ReuseRule, evals: Iterable[str]) -> Iterator[str]:
    """The project files that the agents of these evals' stored attempts may have read."""
    for eval_id in evals:
        for stored in rule.history.get(eval_id, ()):
            yield from agents_reads(stored)


def agents_reads(stored: Stored) -> Mapping[str, str]:
    """What the attempt's agent read, or all that the attempt read if it does not say who read what."""
    if stored.attempt.HasField("agent_use"):
        return stored.attempt.agent_use.reads
    return {path: digest for path, digest in stored.reads.items() if path != JUDGE_READ}


def find_original(
    rule: ReuseRule, target: Target, number: int, latest: Collection[int] = ()
) -> Original | None:
    """The latest result if it can be replayed, or else the newest attempt that can.

    `latest` has the seqs of the latest results. A regraded attempt leads to the one that the agent made,
    which may have more turns.
    """
    same_number = sorted(
        (one for one in rule.history.get(target.eval.id, ()) if one.number == number),
        key=lambda one: one.seq not in latest,
    )
    by_locator = {one.attempt.locator: one for one in same_number}
    # By the locator of the attempt that took the turns: their first grading, in this order, that stands.
    gradings: dict[str, Stored | None] = {}
    for one in same_number:
        locator = one.attempt.regraded_from or one.attempt.locator
        gradings[locator] = gradings.get(locator) or (one if one.attempt.error.code != DIVERGED else None)
    originals = []
    for locator, grading in gradings.items():
        if grading:
            one = by_locator.get(locator, grading)
            originals.append(Original(one, grading.attempt.verdict, _obstacle(rule, target, one)))
    return min(originals, key=lambda one: (not one.is_promising, bool(one.obstacle)), default=None)


def original_for_edited_eval(rule: ReuseRule, target: Target, number: int) -> Original | None:
    """What to replay for an attempt that is not reusable, if nothing but a change to its eval is why."""
    stored = rule.history.get(target.eval.id, ())
    newest = newest_result(stored, number)
    if newest is None or rule.is_redrawn(newest) or not rule.changes(target, newest):
        return None
    if rule.moved_limits(target, newest) or step_after(newest.attempt) is Step.RUN:
        return None
    last = next(one for one in stored if one.number == number)
    if last.fingerprint == target.fingerprint and last.attempt.error.code == DIVERGED:
        return None
    original = find_original(rule, target, number)
    if original is None or not original.is_promising or upsetting_limits(original.stored, target.conditions):
        return None
    return original


def newest_result(stored: Sequence[Stored], number: int) -> Stored | None:
    return next((one for one in stored if one.number == number and one.run != NO_RUN), None)


def ungraded_original(ungraded: Stored, stored: Sequence[Stored]) -> Original:
    """What to replay for an attempt whose grading failed, where nothing has changed since."""
    attempt = ungraded.attempt
    firsts = (one for one in stored if attempt.regraded_from and one.attempt.locator == attempt.regraded_from)
    first = next(firsts, ungraded)
    return Original(first, attempt.verdict, "", ungraded=ungraded)


def _obstacle(rule: ReuseRule, target: Target, stored: Stored) -> str:
    """Why the agent that made the attempt may not be today's. Empty if it is the same."""
    attempt = stored.attempt
    old, new = _of_the_agent(rule.bases.get(stored.basis, {})), _of_the_agent(target.basis.parts)
    if _IMAGE not in new:
        # It could not be had, which the attempt will say in its own words.
        old.pop(_IMAGE, None)
    if names := changed_parts(old, new):
        return _changed(names)
    known = attempt.HasField("agent_use")
    if not known and not target.conditions.experiment.agent.HasField("function"):
        return ""
    reads = agents_reads(stored)
    if paths := sorted(path for path, digest in reads.items() if rule.digests.get(path) != digest):
        if known:
            return _changed(list(dict.fromkeys(map(read_name, paths))))
        message = N_("{path} has changed, and the original does not say whether the agent read it.")
        return message.format(path=paths[0])
    # Version 0.1.0, which stored no timeout, kept no reads of an attempt that was cut short.
    was_cut_short = attempt.error.phase in ("eval.run", "agent.run") and attempt.error.code != "eval-raised"
    if attempt.lacks_reads or (was_cut_short and not known and not attempt.timeout):
        return _CUT_SHORT
    return ""


def _of_the_agent(parts: Mapping[str, str]) -> dict[str, str]:
    return {
        name: digest
        for name, digest in parts.items()
        if name.startswith("experiment/") and name != "experiment/strict"
    }


def _changed(names: Sequence[str]) -> str:
    parts = first_changes(names)
    reason = N_("The agent would not be the same: {parts} changed.").format(parts=parts)
    if all(map(is_an_upgrade_or_a_limit, names)):
        return N_("{reason_message} If that does not matter, see `proveout accept`.").format(
            reason_message=reason
        )
    return reason
