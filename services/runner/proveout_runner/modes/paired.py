"""`proveout compare --run`: runs two experiments side by side, until the stopping rule has its answer."""

import dataclasses
from collections.abc import Callable, Sequence

from proveout_common.text.i18n import N_
from proveout_common.text.templates import add_text
from proveout_protos import model_pb2 as model
from proveout_protos.runner_pb2 import LeftOut, RunEvent, StartRunRequest, Stopping
from proveout_runner.attempt.agent import Agent, AgentContext
from proveout_runner.feedback.feed import Feed
from proveout_runner.model.faults import check_options, nothing_selected
from proveout_runner.modes.plain import PlainMode
from proveout_runner.plan.planner import Planned
from proveout_runner.plan.scope import Scope
from proveout_runner.results.comparison import compare_within_run
from proveout_runner.run.planning import Prepared
from proveout_runner.schedule.paired import PairedScheduler
from proveout_runner.stats import betting
from proveout_runner.stats.pairing import StoppingRule, allow_for_stopping, seeded_order
from proveout_runner.store.store import Store


class PairedMode(PlainMode):
    def __init__(self, request: StartRunRequest, make_agent: Callable[[AgentContext], Agent]) -> None:
        """Refuses the request's wrong options, and sets those that a paired run implies."""
        super().__init__(make_agent)
        options, paired = request.options, request.options.paired
        rules = {
            N_("A comparison needs two different experiments."): "" != paired.a != paired.b != "",
            N_("The margin must be from 0 to under 1."): 0 <= paired.margin < 1,
            N_("The regression margin must be from 0 to 1."): 0 <= paired.regression_margin <= 1,
            N_("A paired run cannot exit early or be a dry run."): not (
                options.early_exit or options.dry_run
            ),
        }
        check_options(rules)
        request.selection.experiments[:] = paired.a, paired.b
        # An eval that stops at its first pass has no pass rate.
        options.early_exit = False
        options.allow_failures = True
        self._options = paired

    async def select(self, scopes: Sequence[Scope], store: Store) -> Sequence[Scope]:
        """Keeps the evals that both experiments take, in the seeded order."""
        options = self._options
        a, b = (_scope_of(name, scopes) for name in (options.a, options.b))
        of_a, of_b = ({one.id: one for one in scope.evals} for scope in (a, b))
        order = seeded_order(of_a.keys() & of_b.keys(), options.seed)
        if not order:
            message = N_("The experiments {a} and {b} take no eval in common.")
            raise nothing_selected(message.format(a=options.a, b=options.b))
        self._scopes = [dataclasses.replace(scope, evals=[of_a[name] for name in order]) for scope in (a, b)]
        self._left_out = LeftOut(only_a=sorted(of_a.keys() - of_b), only_b=sorted(of_b.keys() - of_a))
        self._rule = StoppingRule(order, {scope.spec.id: scope.runs for scope in (a, b)}, options)
        return self._scopes

    async def plan(self, prepared: Prepared) -> Sequence[Planned]:
        """Plans as a plain run does. Where the store alone gives the answer, nothing is left to run."""
        plans = await super().plan(prepared)
        for planned in plans:
            for stored in planned.reused:
                self._rule.hear(planned.scope.spec.id, stored.eval, [stored.verdict])
        for planned in plans if self._rule.decided else ():
            planned.todo.clear()
            planned.reasons.clear()
            planned.cost = planned.seconds = None
        return plans

    def scheduler(self, plans: Sequence[Planned], max_concurrency: int) -> PairedScheduler:
        return PairedScheduler((planned.workload() for planned in plans), max_concurrency, self._rule)

    def conclude(self, result: model.RunResult) -> None:
        """Sets the completion and the regression gate. With its answer, the run is complete."""
        if not self._plans:
            return
        rule = self._rule
        if rule.decided:
            # Where the store gave the answer, the needless attempts were never queued.
            unplanned = sum(len(scope.evals) * scope.runs for scope in self._scopes) - result.counts.total
            result.counts.total += unplanned
            result.counts.skipped += unplanned
            result.saved, result.unstarted = result.unstarted + unplanned, 0
        ended_itself = result.completion in (model.COMPLETION_COMPLETE, model.COMPLETION_INCOMPLETE)
        if ended_itself and not result.HasField("error"):
            whole = rule.decided or (rule.taken == len(rule.order) and not result.unstarted)
            result.completion = model.COMPLETION_COMPLETE if whole else model.COMPLETION_INCOMPLETE
        if (regressed := self._has_regressed()) is not False and self._options.HasField("regression_margin"):
            if regressed:
                message = N_("{b} is worse than {a}, beyond the regression margin.")
            else:
                message = N_("The attempts that were graded do not settle whether {b} is worse than {a}.")
            add_text(result, "missed_gates", message.format(a=self._options.a, b=self._options.b))
        if ended_itself:
            result.exit_code = int(
                result.completion != model.COMPLETION_COMPLETE or bool(result.missed_gates)
            )

    async def report(self, result: model.RunResult, store: Store, feed: Feed) -> None:
        """Publishes the comparison of the evals that the stopping rule has taken."""
        if not self._plans:
            return
        rule, options = self._rule, self._options
        counted = set(rule.order[: rule.taken]).difference(rule.skipped, rule.errored)
        response = await compare_within_run(store, result.run, options.a, options.b, counted)
        response.left_out.MergeFrom(self._left_out)
        response.left_out.MergeFrom(LeftOut(skipped=sorted(rule.skipped), errored=sorted(rule.errored)))
        if rule.errored:
            response.outage.a, response.outage.b = rule.unknown
        response.stopping.CopyFrom(self._stopping(result))
        response.ClearField("evals_needed")
        allow_for_stopping(response, options)
        feed.publish(RunEvent(comparison=response))

    def _has_regressed(self) -> bool | None:
        """Whether B is worse than the gate allows. None without a gate, or if the results leave it open."""
        rule, bound = self._rule, -self._options.regression_margin
        if not (self._options.HasField("regression_margin") and rule.has_graded_sides):
            return None
        if betting.is_below(rule.extremes.best, bound):
            return True
        is_cut_short = not rule.decided and rule.taken < len(rule.order)
        return None if is_cut_short or betting.is_below(rule.extremes.worst, bound) else False

    def _stopping(self, result: model.RunResult) -> Stopping:
        """Where the run stopped, and what that saved."""
        stopping = Stopping(
            options=self._options,
            decided=self._rule.decided,
            evals=len(self._rule.order),
            taken=self._rule.taken,
            attempts=result.counts.total,
            reused=result.counts.reused,
            saved=result.saved,
            cost=result.cost if result.HasField("cost") else None,
            cost_is_partial=result.cost_is_partial,
            regressed=self._has_regressed(),
        )
        savings = []
        for scope, summary in zip(self._scopes, result.experiments, strict=False) if result.saved else ():
            made = summary.passed + summary.failed + summary.errored + summary.skipped
            if spared := len(scope.evals) * scope.runs - made:
                stopping.cost_is_partial |= summary.cost_is_partial
                savings.append(spared * summary.cost / made if summary.HasField("cost") else None)
        if known := [saving for saving in savings if saving is not None]:
            stopping.saved_cost = sum(known)
            stopping.cost_is_partial |= len(known) < len(savings)
        return stopping


def _scope_of(name: str, scopes: Sequence[Scope]) -> Scope:
    for scope in scopes:
        if scope.spec.id == name:
            return scope
    for scope in scopes:
        if scope.spec.id.startswith(name.removesuffix("/") + "/"):
            message = N_("{folder} is a folder of experiments. Name one of them, such as {experiment}.")
            raise nothing_selected(message.format(folder=name, experiment=scope.spec.id))
    raise nothing_selected(
        N_("The experiment {experiment} takes none of the selected evals.").format(experiment=name)
    )
