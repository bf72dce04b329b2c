"""`proveout regrade`: judges stored attempts with the evals as they are now, and calls no agent."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence

from proveout_common.text.i18n import N_
from proveout_common.text.templates import new_warning
from proveout_protos.model_pb2 import REPLAYABLE_NOTHING
from proveout_protos.runner_pb2 import Plan, RunEvent, RunOptions
from proveout_runner.attempt.supervision import AttemptInputs
from proveout_runner.feedback.feed import Feed
from proveout_runner.model.faults import nothing_selected
from proveout_runner.model.target import Target
from proveout_runner.plan.originals import Original, files_of, find_original
from proveout_runner.plan.planner import Planned, detail
from proveout_runner.plan.reuse import Step, limits_of, reuse_is_off
from proveout_runner.plan.scope import Scope
from proveout_runner.run.mode import Mode
from proveout_runner.run.planning import Prepared
from proveout_runner.run.replay.attempts import Replay
from proveout_runner.store.runs import latest_members, read_runs, was_cut_short, was_stopped_early
from proveout_runner.store.store import Store


class RegradeMode(Mode):
    def __init__(self) -> None:
        # By experiment id: its plan, and how many of its attempts were never made, and so are left out.
        self._plans: dict[str, Planned] = {}
        self._never_made: Counter[str] = Counter()

    async def select(self, scopes: Sequence[Scope], store: Store) -> Sequence[Scope]:
        """Keeps the experiments with something to regrade, so that no other needs its agent or images."""
        kept = []
        for scope in scopes:
            stored = {member.eval for member in await store.query(latest_members, scope.spec.id, [])}
            if any(one.id in stored for one in scope.evals):
                # Nothing is spent on agents, so nothing is to be saved by a budget or an early exit.
                kept.append(dataclasses.replace(scope, budget=None, early_exit=False))
        if not kept:
            message = N_("There is nothing to regrade: no selected eval has a stored attempt. Run it first.")
            raise nothing_selected(message)
        return kept

    async def plan(self, prepared: Prepared) -> Sequence[Planned]:
        options, store = prepared.request.options, prepared.store
        for scope, records in zip(prepared.scopes, await prepared.read_records(), strict=True):
            experiment, targets = scope.spec.id, records.targets
            rule = records.rule(rerun=options.rerun, keeps_partial_regrades=True)
            await prepared.workers.digest(files_of(rule, targets))
            latest = [one for one in await store.query(latest_members, experiment, []) if one.eval in targets]
            runs = (await store.query(read_runs, list({member.run for member in latest}))).values()
            self._plans[experiment] = planned = Planned(scope, rule)
            planned.cut_short = any(was_cut_short(run, experiment) for run in runs)
            planned.stopped_early = any(was_stopped_early(run, experiment) for run in runs)
            seqs = {member.seq for member in latest}
            for target in targets.values():
                originals = _originals(planned, target, seqs, beyond_runs=not options.HasField("runs"))
                self._never_made[experiment] += sum(number not in originals for number in range(scope.runs))
                _plan_eval(planned, target, originals, options)
        return list(self._plans.values())

    def announce(self, plan: Plan, feed: Feed) -> None:
        plan.is_regrade = True
        for described in plan.experiments:
            # It counts those of a plain run's attempts that call no agent.
            described.ClearField("to_grade")
        feed.publish(RunEvent(plan=plan))
        for experiment, count in self._never_made.items():
            if count and not self._plans[experiment].cut_short:
                message = N_("{experiment}: attempts that were never run are left out ({count}).")
                text = message.format(experiment=experiment, count=f"{count:,}")
                feed.warn(new_warning("never-run", text, key=f"never-run {experiment}"))

    def attempt(self, inputs: AttemptInputs) -> Replay:
        experiment, eval_id, number = inputs.ticket
        planned = self._plans[experiment]
        return Replay(inputs, planned.targets[eval_id], planned.originals[eval_id, number])


def _originals(
    planned: Planned, target: Target, latest: Collection[int], *, beyond_runs: bool
) -> dict[int, Original]:
    """What to replay for one eval, by number.

    `latest` has the seqs of the latest results. With `beyond_runs`, those of a higher --runs are taken too.
    """
    rule, runs = planned.rule, planned.scope.runs
    stored = rule.history.get(target.eval.id, ())
    numbers = {one.number for one in stored if one.number < runs or (beyond_runs and one.seq in latest)}
    found = {number: find_original(rule, target, number, latest) for number in sorted(numbers)}
    originals = {number: original for number, original in found.items() if original}
    # To regrade only those that happened not to read what has changed would tilt the results.
    obstacles = {one.stored.run: one.obstacle for one in originals.values() if one.is_of_another_agent}
    return {
        number: one._replace(obstacle=obstacles.get(one.stored.run, one.obstacle))
        for number, one in originals.items()
    }


def _plan_eval(planned: Planned, target: Target, originals: dict[int, Original], options: RunOptions) -> None:
    """Adds each original to the plan: to be reused if it is as it stands, or else to be replayed."""
    scope, rule, eval_id, forced = planned.scope, planned.rule, target.eval.id, reuse_is_off(options)
    deciding = rule.deciding(target, rule.history.get(eval_id, ()))
    found = {number: one for number, one in deciding.items() if rule.step(one) is not Step.RUN}
    for number, original in originals.items():
        if number in found and rule.step(found[number]) is Step.KEEP and not forced:
            planned.reused.append(found[number])
            line = detail(scope, eval_id, number, "reuse", "unchanged", found[number])
        else:
            reason = forced or rule.why_not(target, number, [original.stored])
            planned.todo.setdefault(eval_id, []).append(number)
            limits = rule.outgrown_limits.intersection(limits_of(original.attempt, target.conditions))
            planned.originals[eval_id, number] = original._replace(reusable=found.get(number), limits=limits)
            planned.reasons[reason] += 1
            line = detail(scope, eval_id, number, "run", reason, original.stored)
            line.regradable = original.is_promising and original.attempt.replayable != REPLAYABLE_NOTHING
            planned.regradable += line.regradable
        if options.dry_run:
            planned.details.append(line)
