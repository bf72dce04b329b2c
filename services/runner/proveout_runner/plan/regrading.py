"""Plans the attempts that are graded from stored turns: all of a regrade's, and some of a run's."""

from collections.abc import Mapping, Sequence

from proveout_protos.model_pb2 import REPLAYABLE_NOTHING, VERDICT_ERRORED
from proveout_protos.runner_pb2 import PlannedAttempt, RunOptions
from proveout_runner.model.target import Target
from proveout_runner.plan.originals import (
    Original,
    Shelf,
    find_original,
    is_refused_already,
    ungraded_original,
)
from proveout_runner.plan.planner import History, Planned, detail, reuse_is_off
from proveout_runner.plan.reuse import Limit, ReuseRule, Step, limits_of, step_after, upsetting_limits
from proveout_runner.plan.scope import Scope
from proveout_runner.store.attempts import NO_RUN, Stored


def plan_regrade(
    scope: Scope,
    targets: Mapping[str, Target],
    history: History,
    rule: ReuseRule,
    shelf: Shelf,
    options: RunOptions,
) -> Planned:
    """An attempt that was never made is no part of it."""
    planned, forced = Planned(scope, targets, rule, is_regrade=True), reuse_is_off(options)
    outgrown = _outgrown_limits(targets, history)
    for eval_id, target in targets.items():
        stored = history.get(eval_id, ())
        deciding = rule.deciding(target, stored)
        found = {number: one for number, one in deciding.items() if rule.step(one) is not Step.RUN}
        originals = _originals(target, stored, shelf, scope.runs, only_those=options.HasField("runs"))
        planned.never_made += sum(number not in originals for number in range(scope.runs))
        for number, original in originals.items():
            if number in found and rule.step(found[number]) is Step.KEEP and not forced:
                planned.reused.append(found[number])
                line = detail(scope, eval_id, number, "reuse", "unchanged", found[number])
            else:
                reason = forced or rule.why_not(target, number, [original.stored])
                planned.todo.setdefault(eval_id, []).append(number)
                limits = outgrown.intersection(limits_of(original.attempt, target.conditions))
                planned.originals[eval_id, number] = original._replace(
                    reusable=found.get(number), limits=limits
                )
                planned.reasons[reason] += 1
                may_replay = original.is_promising and original.attempt.replayable != REPLAYABLE_NOTHING
                planned.regradable += may_replay
                line = detail(scope, eval_id, number, "run", reason, original.stored)
                line.regradable = may_replay
            if options.dry_run:
                planned.details.append(line)
    return planned


def keep_ungraded_turns(planned: Planned, history: History, shelf: Shelf) -> None:
    """Has an ordinary run grade the attempts whose grading failed from their stored turns.

    After an edit to the eval, that goes for all attempts of its function. To keep only those that the old
    eval choked on, and draw the others again, would tilt the results.
    """
    rule, mended = planned.rule, set()
    for eval_id, numbers in planned.todo.items():
        target, stored = planned.targets[eval_id], history.get(eval_id, ())
        if not any(one.verdict == VERDICT_ERRORED for one in stored):
            continue
        deciding = rule.deciding(target, stored)
        for number in numbers:
            if one := deciding.get(number):
                if rule.step(one) is Step.GRADE:
                    planned.originals[eval_id, number] = ungraded_original(one, stored)
            elif (one := _newest(stored, number)) and step_after(one.attempt) is Step.GRADE:
                mended.add(target.eval.function.id)
    for eval_id, numbers in planned.todo.items():
        for number in numbers if planned.targets[eval_id].eval.function.id in mended else ():
            if original := _replayable(planned, eval_id, number, history, shelf):
                planned.originals.setdefault((eval_id, number), original)


def note_regradable(planned: Planned, history: History, shelf: Shelf) -> None:
    """Counts the attempts of an ordinary run that a regrade gets, if only their checks have changed."""
    worth = {
        (eval_id, number)
        for eval_id, numbers in planned.todo.items()
        if eval_id in history
        for number in numbers
        if (eval_id, number) not in planned.originals
        and (original := _replayable(planned, eval_id, number, history, shelf))
        and original.stands_for_all(planned.targets[eval_id])
    }
    planned.regradable = len(worth)
    line: PlannedAttempt
    for line in planned.details:
        line.regradable = (line.eval, line.number) in worth


def _outgrown_limits(targets: Mapping[str, Target], history: History) -> set[Limit]:
    """Those that broke off a turn, and are higher now."""
    return {
        limit
        for eval_id, target in targets.items()
        for one in history.get(eval_id, ())
        if one.verdict == VERDICT_ERRORED and one.attempt.error.phase == "agent.run"
        for limit in upsetting_limits(one, target.conditions)
        if limit.old and not 0 < limit.new < limit.old
    }


def _newest(stored: Sequence[Stored], number: int) -> Stored | None:
    return next((one for one in stored if one.number == number and one.run != NO_RUN), None)


def _replayable(
    planned: Planned, eval_id: str, number: int, history: History, shelf: Shelf
) -> Original | None:
    """For an attempt that is not reusable: its original, if nothing but a change to the eval is why."""
    rule, target, stored = planned.rule, planned.targets[eval_id], history.get(eval_id, ())
    newest = _newest(stored, number)
    if newest is None or rule.is_redrawn(newest) or not rule.changes(target, newest):
        return None
    if rule.moved_limits(target, newest) or step_after(newest.attempt) is Step.RUN:
        return None
    original = find_original(target, number, stored, shelf)
    if original is None or not original.is_promising or is_refused_already(target, number, stored):
        return None
    return None if upsetting_limits(original.stored, target.conditions) else original


def _originals(
    target: Target, stored: Sequence[Stored], shelf: Shelf, runs: int, *, only_those: bool
) -> dict[int, Original]:
    """Beyond `runs`, also the latest results that a run with a higher --runs made."""
    numbers = {
        one.number for one in stored if one.number < runs or (one.seq in shelf.latest and not only_those)
    }
    found = {number: find_original(target, number, stored, shelf) for number in sorted(numbers)}
    originals = {number: original for number, original in found.items() if original}
    # To regrade only those that happened not to read what has changed would tilt the results.
    obstacles = {one.stored.run: one.obstacle for one in originals.values() if one.is_of_another_agent}
    return {
        number: one._replace(obstacle=obstacles.get(one.stored.run, one.obstacle))
        for number, one in originals.items()
    }
