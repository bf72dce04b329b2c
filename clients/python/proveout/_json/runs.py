"""A run as JSON: its plan, its lines as they come, its result and each experiment's statistics."""

from collections.abc import Iterator

from proveout._json.attempts import attempt_line, warning_line
from proveout._json.values import Line, error_object, finite, known, recalled_object
from proveout_common.results.owners import OWNER_NAMES
from proveout_protos import runner_pb2 as rpc
from proveout_protos.model_pb2 import (
    Attempt,
    Completion,
    Diagnostic,
    ExperimentSummary,
    RunResult,
)

# The error of a regraded attempt that could not be replayed.
DIVERGED = "replay-diverged"

_OF_A_CHANGE = ("experiment", "eval", "attempt", "locator", "verdict", "regraded_from", "previous_verdict")
_COUNTS = ("total", "reused", "running", "elsewhere", "queued", "passed", "failed", "errored", "skipped")


def has_new_verdict(attempt: Attempt) -> bool:
    """Whether this run regraded it, and came to another verdict."""
    is_regraded = bool(attempt.regraded_from) and not attempt.reused and attempt.error.code != DIVERGED
    return is_regraded and attempt.verdict != attempt.previous_verdict


def checked_line(checked: rpc.CheckedEval) -> Line:
    return {
        "type": "eval",
        "eval": checked.eval,
        "experiments": list(checked.experiments),
        "judge_questions": checked.judge_questions,
        "probes": {
            one.probe: {
                "outcome": _outcome_name(one.outcome),
                "attempts": one.attempts,
                "passed": one.passed,
                "locator": one.locator or None,
                "about": one.about or None,
                "remedy": one.remedy or None,
            }
            for one in checked.probes
        },
    }


def _outcome_name(outcome: rpc.ProbeOutcome.ValueType) -> str:
    name = rpc.ProbeOutcome.Name(outcome) if outcome and outcome in rpc.ProbeOutcome.values() else "UNKNOWN"
    return name.removeprefix("PROBE_OUTCOME_").lower().replace("_", "-")


def _held_back(limit: Diagnostic) -> Line:
    return {"by": limit.code, "experiment": limit.key, "message": limit.message}


def result_line(result: RunResult) -> Line:
    return {
        "type": "result",
        "run": result.run or None,
        "completion": Completion.Name(result.completion).removeprefix("COMPLETION_").lower(),
        "exit_code": result.exit_code,
        "unstarted": result.unstarted,
        "cost": known(result, "cost"),
        "cost_is_partial": result.cost_is_partial,
        "judge_cost": known(result, "judge_cost"),
        "judge_cost_is_partial": result.judge_cost_is_partial,
        "recalled": recalled_object(result),
        "duration": finite(result.duration),
        "counts": {name: getattr(result.counts, name) for name in _COUNTS},
        "experiments": [experiment_object(summary) for summary in result.experiments],
        "held_back": _held_back(result.held_back) if result.HasField("held_back") else None,
        "missed_gates": list(result.missed_gates),
        "warnings": [
            {"code": each.code, "key": each.key or each.code, "count": max(each.count, 1)}
            for each in result.warnings
        ],
        "error": error_object(result.error) if result.HasField("error") else None,
    }


def run_object(record: rpc.RunRecord) -> Line:
    return {
        "run": record.id,
        "started_at": record.started_at,
        "commit": record.commit or None,
        "dirty": record.dirty if record.commit else None,
        "version": record.version,
        "result": result_line(record.result) if record.HasField("result") else None,
    }


def acceptance_object(response: rpc.AcceptResponse) -> Line:
    return {
        "accepted": list(map(_change, response.accepted)),
        "remaining": list(map(_change, response.remaining)),
        "kept": response.kept,
    }


def _change(change: rpc.Change) -> Line:
    return {
        "change": change.name,
        "experiments": list(change.experiments),
        "attempts": change.attempts,
        "cost": known(change, "cost"),
    }


def experiment_object(summary: ExperimentSummary) -> Line:
    return {
        "id": summary.id,
        "pass_rate": known(summary, "pass_rate"),
        "stderr": known(summary, "stderr"),
        "interval": [finite(bound) for bound in summary.interval] or None,
        "pass_at": {str(k): finite(summary.pass_at[k]) for k in sorted(summary.pass_at)},
        "pass_all": {str(k): finite(summary.pass_all[k]) for k in sorted(summary.pass_all)},
        "cut_short": summary.cut_short,
        "has_refusals": summary.has_refusals,
        "evals": summary.evals,
        "never_passed": summary.never_passed,
        "flaky": summary.flaky,
        "accepted": summary.accepted,
        "accepted_changes": list(summary.accepted_changes),
        "outdated": summary.outdated,
        "outdated_parts": list(summary.outdated_parts),
        "passed": summary.passed,
        "failed": summary.failed,
        "errored": summary.errored,
        "errored_by": {owner: summary.errored_by.get(owner, 0) for owner in OWNER_NAMES.values()},
        "pass_rate_at_best": known(summary, "pass_rate_at_best"),
        "redrawn": summary.redrawn,
        "recalled": recalled_object(summary),
        "skipped": summary.skipped,
        "cost": known(summary, "cost"),
        "cost_is_partial": summary.cost_is_partial,
        "mean_duration": known(summary, "mean_duration"),
    }


class RunLines:
    """Turns one run's events, in order, into its lines."""

    def __init__(self) -> None:
        self._forecast: Line | None = None
        self._regradable: int | None = None
        # None unless it is a regrade.
        self._changed: list[Line] | None = None

    def of(self, event: rpc.RunEvent) -> Iterator[Line]:
        match event.WhichOneof("event"):
            case "attempt":
                yield (line := attempt_line(event.attempt))
                if self._changed is not None and has_new_verdict(event.attempt):
                    self._changed.append({name: line[name] for name in _OF_A_CHANGE})
            case "warning":
                yield warning_line(event.warning)
            case "checked":
                yield checked_line(event.checked)
            case "plan":
                self._forecast = _forecast(event.plan)
                self._regradable = sum(experiment.regradable for experiment in event.plan.experiments)
                self._changed = [] if event.plan.is_regrade else None
                yield from _plan_lines(event.plan)
            case "result":
                line = result_line(event.result) | {
                    "forecast": self._forecast,
                    "regradable": self._regradable,
                }
                yield line if self._changed is None else line | {"changed": self._changed}


def _plan_lines(plan: rpc.Plan) -> Iterator[Line]:
    for planned in plan.attempts:
        yield {
            "type": "plan",
            "experiment": planned.experiment,
            "eval": planned.eval,
            "attempt": planned.number,
            "action": planned.action,
            "reason": planned.reason or None,
            "locator": planned.locator or None,
            "regradable": planned.regradable,
        }


def _forecast(plan: rpc.Plan) -> Line:
    return {
        "cost": known(plan, "forecast_cost"),
        "duration": known(plan, "forecast_seconds"),
        "partial": plan.forecast_is_partial,
    }
