"""The planner: evals, experiments and stored attempts → attempts to reuse and to run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from proveout_common.text.templates import templates_of
from proveout_protos.model_pb2 import VERDICT_ERRORED, VERDICT_FAILED, VERDICT_PASSED
from proveout_protos.runner_pb2 import ExperimentPlan, Plan, PlannedAttempt, RunOptions
from proveout_runner.model.agent_spec import kind_of
from proveout_runner.model.scheduling import Workload
from proveout_runner.model.target import Basis, Target
from proveout_runner.plan.fingerprint import attempt_fingerprints
from proveout_runner.plan.originals import (
    Original,
    newest_result,
    original_for_edited_eval,
    ungraded_original,
)
from proveout_runner.plan.reuse import NEW, ReuseRule, Step, reuse_is_off, step_after
from proveout_runner.plan.scope import Scope
from proveout_runner.store.attempts import Stored


@dataclass(slots=True)
class Planned:
    """One experiment's plan."""

    scope: Scope
    rule: ReuseRule
    reused: list[Stored] = field(default_factory=list)
    todo: dict[str, list[int]] = field(default_factory=dict)
    # Attempts that a reused pass makes needless.
    exited_early: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    # Every attempt, for a dry run only.
    details: list[PlannedAttempt] = field(default_factory=list)
    # What the attempts to run will cost, and the sum of their durations, going by earlier ones.
    cost: float | None = None
    seconds: float | None = None
    # Under a budget: what one attempt costs, if that is known for today's conditions.
    estimate: float | None = None
    # How many of those to run a regrade may be able to replay.
    regradable: int = 0
    # By eval id and number: the attempts to run that are graded from a stored one's turns.
    originals: dict[tuple[str, int], Original] = field(default_factory=dict)
    # By eval id and number: how many kept outcomes `--rerun` has discarded, where it has.
    redraws: dict[tuple[str, int], int] = field(default_factory=dict)
    # Whether early exit, or a paired run's answer, chose which of the attempts to replay were ever made.
    cut_short: bool = False
    stopped_early: bool = False

    @property
    def targets(self) -> Mapping[str, Target]:
        """By eval id."""
        return self.rule.targets

    @property
    def total(self) -> int:
        return len(self.reused) + self.to_run + self.exited_early

    @property
    def to_run(self) -> int:
        return self.reasons.total()

    def workload(self) -> Workload:
        spec = self.scope.spec
        return Workload(
            spec.id,
            self.todo,
            max_concurrency=spec.max_concurrency or None,
            budget=self.scope.budget,
            estimate=self.estimate,
            early_exit=self.scope.early_exit,
            has_hooks=spec.has_setup or spec.has_teardown,
        )


def targets_of(scope: Scope, bases: Mapping[str, Basis]) -> dict[str, Target]:
    """The scope's targets by eval id, given the basis of each function by its id."""
    names = [one.function.id for one in scope.evals]
    digests = attempt_fingerprints(
        (bases[name].digest, one.case_digest) for name, one in zip(names, scope.evals, strict=True)
    )
    return {
        one.id: Target(one, scope.conditions[name], bases[name], digest)
        for one, name, digest in zip(scope.evals, names, digests, strict=True)
    }


def plan_experiment(scope: Scope, rule: ReuseRule, options: RunOptions) -> Planned:
    """Sorts an experiment's attempts into those to reuse, to run, and to skip for early exit."""
    planned, targets, history = Planned(scope, rule), rule.targets, rule.history
    forced, dry_run, numbers = reuse_is_off(options), options.dry_run, range(scope.runs)
    for eval_id, target in targets.items():
        stored = history.get(eval_id, ())
        if not (stored or dry_run):
            planned.todo[eval_id] = list(numbers)
            planned.reasons[forced or NEW] += scope.runs
            continue
        deciding = {} if forced else rule.deciding(target, stored)
        found = {number: one for number, one in deciding.items() if rule.step(one) is Step.KEEP}
        reused = [found[number] for number in numbers if number in found]
        planned.reused += reused
        exits = scope.early_exit and any(one.verdict == VERDICT_PASSED for one in reused)
        for number in numbers:
            if number in found:
                action, reason = "reuse", "unchanged"
            elif exits:
                action, reason = "skip", "early exit"
                planned.exited_early += 1
            else:
                action, reason = "run", forced or rule.why_not(target, number, stored)
                planned.todo.setdefault(eval_id, []).append(number)
                planned.reasons[reason] += 1
                if (old := deciding.get(number)) and old.seq not in rule.unvouched:
                    planned.redraws[eval_id, number] = old.attempt.redraws + rule.is_redrawn(old)
            if dry_run:
                planned.details.append(detail(scope, eval_id, number, action, reason, found.get(number)))
    return planned


def keep_ungraded_turns(planned: Planned) -> None:
    """Has the attempts whose grading failed graded from their stored turns, and not run anew.

    After an edit to the eval, that goes for all attempts of its function. To keep only those that the old
    eval choked on, and draw the others again, would tilt the results.
    """
    rule, mended = planned.rule, set()
    for eval_id, numbers in planned.todo.items():
        target, stored = rule.targets[eval_id], rule.history.get(eval_id, ())
        if not any(one.verdict == VERDICT_ERRORED for one in stored):
            continue
        deciding = rule.deciding(target, stored)
        for number in numbers:
            if one := deciding.get(number):
                if rule.step(one) is Step.GRADE:
                    planned.originals[eval_id, number] = ungraded_original(one, stored)
            elif (one := newest_result(stored, number)) and step_after(one.attempt) is Step.GRADE:
                mended.add(target.eval.function.id)
    for eval_id, numbers in planned.todo.items():
        target = rule.targets[eval_id]
        for number in numbers if target.eval.function.id in mended else ():
            original = original_for_edited_eval(rule, target, number)
            if original and original.stored.seq not in rule.unvouched:
                planned.originals.setdefault((eval_id, number), original)


def note_regradable(planned: Planned) -> None:
    """Counts the attempts to run that `regrade` could give a verdict, if only their checks have changed."""
    rule = planned.rule
    worth = {
        (eval_id, number)
        for eval_id, numbers in planned.todo.items()
        if eval_id in rule.history
        for number in numbers
        if (eval_id, number) not in planned.originals
        and (original := original_for_edited_eval(rule, rule.targets[eval_id], number))
        and original.stands_for_all(rule.targets[eval_id])
    }
    planned.regradable = len(worth)
    for line in planned.details:
        line.regradable = (line.eval, line.number) in worth


def forecast(planned: Planned) -> None:
    """Sets what the attempts to run will cost and take.

    Each eval goes by its own latest judged attempts, and one that has none by the mean of the others.
    """
    if not planned.todo:
        return
    costs, durations = {}, {}
    for eval_id, stored in planned.rule.history.items():
        if judged := [one for one in stored if one.verdict in (VERDICT_PASSED, VERDICT_FAILED)][:5]:
            durations[eval_id] = sum(one.duration for one in judged) / len(judged)
            if known := [one.cost for one in judged if one.cost is not None]:
                costs[eval_id] = sum(known) / len(known)
    # Those whose grading is only finished call no agent.
    free = Counter(eval_id for (eval_id, _), one in planned.originals.items() if one.ungraded)
    paid = {eval_id: len(numbers) - free[eval_id] for eval_id, numbers in planned.todo.items()}
    planned.cost, planned.seconds = _total(paid, costs), _total(paid, durations)


def estimate(planned: Planned) -> float | None:
    """What a budget reserves for one attempt: the mean cost of the dearest function to run.

    Unlike the forecast, it goes only by attempts that were made under today's conditions and prices: a budget
    must not rest on what another model cost.
    """
    history, digests = planned.rule.history, planned.rule.digests
    costs: dict[str, list[float]] = {planned.targets[name].eval.function.id: [] for name in planned.todo}
    for eval_id, target in planned.targets.items():
        for one in planned.rule.deciding(target, history.get(eval_id, ())).values():
            is_priced_alike = all(digests.get(key) == price for key, price in one.attempt.prices.items())
            if one.cost and one.verdict in (VERDICT_PASSED, VERDICT_FAILED) and is_priced_alike:
                costs.get(target.eval.function.id, []).append(one.cost)
    return max(sum(own) / len(own) for own in costs.values()) if costs and all(costs.values()) else None


def _total(counts: Mapping[str, int], each: Mapping[str, float]) -> float | None:
    if not each:
        return None
    mean = sum(each.values()) / len(each)
    return sum(each.get(eval_id, mean) * count for eval_id, count in counts.items())


def describe_plan(plans: Sequence[Planned], max_concurrency: int) -> Plan:
    """The plans as the client is told them."""
    plan = Plan(max_concurrency=max_concurrency, experiments=map(_describe, plans))
    for planned in plans:
        plan.attempts.extend(planned.details)
    working = [planned for planned in plans if planned.to_run]
    if costs := [planned.cost for planned in working if planned.cost is not None]:
        plan.forecast_cost = sum(costs)
    timed = [(planned, planned.seconds) for planned in working if planned.seconds is not None]
    if timed:
        # Bound by the run's slots, or else by the narrowest experiment.
        shared = sum(seconds for _, seconds in timed) / max_concurrency
        alone = (seconds / min(p.scope.spec.max_concurrency or p.to_run, p.to_run) for p, seconds in timed)
        plan.forecast_seconds = max(shared, *alone)
    plan.forecast_is_partial = bool(timed) and (len(timed) < len(working) or 0 < len(costs) < len(working))
    return plan


def detail(
    scope: Scope, eval_id: str, number: int, action: str, reason: str, reused: Stored | None
) -> PlannedAttempt:
    """One attempt's line in a dry run."""
    locator = reused.attempt.locator if reused else ""
    return PlannedAttempt(
        experiment=scope.spec.id, eval=eval_id, number=number, action=action, reason=reason, locator=locator
    )


def _describe(planned: Planned) -> ExperimentPlan:
    scope, spec = planned.scope, planned.scope.spec
    return ExperimentPlan(
        id=spec.id,
        agent=spec.agent.name or kind_of(spec.agent),
        model=spec.model,
        provider=spec.sandbox.settings.provider,
        description=spec.description,
        evals=len(scope.evals),
        runs=scope.runs,
        reused=len(planned.reused),
        to_run=planned.to_run,
        reasons=planned.reasons,
        templates=templates_of(*planned.reasons),
        forecast_cost=planned.cost,
        budget=scope.budget,
        regradable=planned.regradable,
        to_grade=len(planned.originals),
    )
