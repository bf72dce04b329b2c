"""The plan of a regrade: the stored attempts, each to be reused or replayed."""

from collections.abc import Mapping, Sequence

from proveout_protos.runner_pb2 import PlannedAttempt, RunOptions
from proveout_runner.plan.originals import Original, Shelf, find_original, is_worth_regrading
from proveout_runner.plan.planner import History, Planned, detail, reuse_is_off
from proveout_runner.plan.reuse import Target, reusable, why_not
from proveout_runner.plan.scope import Scope
from proveout_runner.store.attempts import Stored


def plan_regrade(
    scope: Scope, targets: Mapping[str, Target], history: History, shelf: Shelf, options: RunOptions
) -> Planned:
    """An attempt that was never made is no part of it."""
    planned, forced = Planned(scope, targets), reuse_is_off(options)
    for eval_id, target in targets.items():
        stored = history.get(eval_id, ())
        found = reusable(target, stored, shelf.digests)
        originals = _originals(target, stored, shelf, scope.runs, only_those=options.HasField("runs"))
        planned.never_made += sum(number not in originals for number in range(scope.runs))
        for number, original in originals.items():
            if number in found and not forced:
                planned.reused.append(found[number])
                line = detail(scope, eval_id, number, "reuse", "unchanged", found[number])
            else:
                reason = forced or why_not(target, number, [original.stored], shelf.digests, shelf.bases)
                planned.todo.setdefault(eval_id, []).append(number)
                planned.originals[eval_id, number] = original._replace(reusable=found.get(number))
                planned.reasons[reason] += 1
                planned.regradable += original.is_promising
                line = detail(scope, eval_id, number, "run", reason, original.stored)
                line.regradable = original.is_promising
            if options.dry_run:
                planned.details.append(line)
    return planned


def note_regradable(planned: Planned, history: History, shelf: Shelf) -> None:
    """Counts the attempts of an ordinary run that a regrade may get without the agent."""
    worth = {
        (eval_id, number)
        for eval_id, numbers in planned.todo.items()
        if eval_id in history
        for number in numbers
        if is_worth_regrading(planned.targets[eval_id], number, history[eval_id], shelf)
    }
    planned.regradable = len(worth)
    line: PlannedAttempt
    for line in planned.details:
        line.regradable = (line.eval, line.number) in worth


def _originals(
    target: Target, stored: Sequence[Stored], shelf: Shelf, runs: int, *, only_those: bool
) -> dict[int, Original]:
    """Beyond `runs`, also the latest results that a run with a higher --runs made."""
    numbers = {
        one.number for one in stored if one.number < runs or (one.seq in shelf.latest and not only_those)
    }
    found = {number: find_original(target, number, stored, shelf) for number in sorted(numbers)}
    return {number: original for number, original in found.items() if original}
