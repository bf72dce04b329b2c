"""Picks the stored attempt that a regrade replays, and says what rules it out before anything runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from proveout_common.results.reads import read_name
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import REPLAYABLE_ALL, Attempt, Verdict
from proveout_runner.model.regrading import DIVERGED
from proveout_runner.model.target import JUDGE_READ, Target
from proveout_runner.plan.acceptance import is_an_upgrade_or_a_limit
from proveout_runner.plan.fingerprint import changed_parts
from proveout_runner.plan.reuse import Limit, Step, changes_in_words, step_after
from proveout_runner.store.attempts import Stored

_IMAGE = "experiment/image"
_CUT_SHORT = N_("The original was cut short before it had recorded which files the agent read.")


class Original(NamedTuple):
    stored: Stored
    attempt: Attempt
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
    def is_unchanged(self) -> bool:
        return self.ungraded is not None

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


class Shelf(NamedTuple):
    """What the choice goes by, beside the attempts themselves."""

    # The present digest of every file in files_of.
    digests: Mapping[str, str]
    bases: Mapping[str, Mapping[str, str]]
    # The attempts that are the latest results, by seq.
    latest: Collection[int] = ()


def files_of(stored: Sequence[Stored]) -> Iterator[str]:
    """The project files that the agents of these attempts may have read."""
    for one in stored:
        yield from agents_reads(one, Attempt.FromString(one.summary))


def agents_reads(stored: Stored, attempt: Attempt) -> Mapping[str, str]:
    """All that the attempt read, if it does not say who read what."""
    if attempt.HasField("agent_use"):
        return attempt.agent_use.reads
    return {path: digest for path, digest in stored.reads.items() if path != JUDGE_READ}


def find_original(target: Target, number: int, stored: Sequence[Stored], shelf: Shelf) -> Original | None:
    """The latest result if it can be replayed, or else the newest attempt that can. `stored` is newest first.

    A regraded attempt leads to the one that the agent made, which may have more turns.
    """
    same_number = sorted(
        (one for one in stored if one.number == number), key=lambda one: one.seq not in shelf.latest
    )
    attempts = [(one, Attempt.FromString(one.summary)) for one in same_number]
    by_locator = {attempt.locator: (one, attempt) for one, attempt in attempts}
    order = dict.fromkeys(attempt.regraded_from or attempt.locator for _, attempt in attempts)
    gradings: dict[str, tuple[Stored, Attempt]] = {}
    for one, attempt in attempts:
        if attempt.error.code != DIVERGED:
            gradings.setdefault(attempt.regraded_from or attempt.locator, (one, attempt))
    originals = []
    for locator in filter(gradings.__contains__, order):
        one, attempt = by_locator.get(locator, gradings[locator])
        obstacle = _obstacle(target, one, attempt, shelf)
        originals.append(Original(one, attempt, gradings[locator][1].verdict, obstacle))
    return min(originals, key=lambda one: (not one.is_promising, bool(one.obstacle)), default=None)


def ungraded_original(ungraded: Stored, stored: Sequence[Stored]) -> Original:
    """What to replay for an attempt whose grading failed, where nothing has changed since."""
    attempt = ungraded.attempt
    firsts = (one for one in stored if attempt.regraded_from and one.attempt.locator == attempt.regraded_from)
    first = next(firsts, ungraded)
    return Original(first, first.attempt, attempt.verdict, "", ungraded=ungraded)


def is_refused_already(target: Target, number: int, stored: Sequence[Stored]) -> bool:
    newest = next(one for one in stored if one.number == number)
    return newest.fingerprint == target.fingerprint and newest.attempt.error.code == DIVERGED


def _obstacle(target: Target, stored: Stored, attempt: Attempt, shelf: Shelf) -> str:
    old, new = _of_the_agent(shelf.bases.get(stored.basis, {})), _of_the_agent(target.basis.parts)
    if _IMAGE not in new:
        # It could not be had, which the attempt will say in its own words.
        old.pop(_IMAGE, None)
    if names := changed_parts(old, new):
        return _changed(names)
    known = attempt.HasField("agent_use")
    if not known and target.conditions.experiment.agent.kind != "function":
        return ""
    reads = agents_reads(stored, attempt)
    if paths := sorted(path for path, digest in reads.items() if shelf.digests.get(path) != digest):
        if known:
            return _changed(list(dict.fromkeys(map(read_name, paths))))
        message = N_("{path} has changed, and the original does not say whether the agent read it.")
        return message.format(path=paths[0])
    # Only one that knows its limits knows, once it was cut short, what it had read.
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
    parts = changes_in_words(names).removesuffix(" changed")
    reason = N_("The agent would not be the same: {parts} changed.").format(parts=parts)
    if all(map(is_an_upgrade_or_a_limit, names)):
        return N_("{reason_message} If that does not matter, see `proveout accept`.").format(
            reason_message=reason
        )
    return reason
