"""The object of `compare --json`."""

from collections.abc import Mapping

from proveout._json.runs import experiment_object
from proveout._json.values import Line, known
from proveout_common.results.shifts import hangs_on_the_outage, shift, tries
from proveout_protos import runner_pb2 as rpc

_FINDINGS: Mapping[int, str] = {
    rpc.FINDING_BETTER: "better",
    rpc.FINDING_WORSE: "worse",
    rpc.FINDING_EQUIVALENT: "equivalent",
}


def comparison_object(comparison: rpc.CompareResponse) -> Line:
    left_out, pairs = comparison.left_out, comparison.pairs
    reasons = {field.name: list(getattr(left_out, field.name)) for field in left_out.DESCRIPTOR.fields}
    ran = comparison.HasField("stopping")
    if not ran:
        del reasons["errored"]
    cost = known(comparison, "cost_difference")
    return {
        "difference": known(comparison, "difference"),
        "stderr": known(comparison, "stderr"),
        "interval": list(comparison.interval) or None,
        "evals": len(pairs),
        "verdict": _FINDINGS.get(comparison.finding, "unclear"),
        "a": _side(comparison.a),
        "b": _side(comparison.b),
        "left_out": sum(map(len, reasons.values())),
        "left_out_evals": reasons,
        "flipped": [_pair(pair) for pair in pairs if shift(comparison, pair)],
        "flaky": sorted(pair.eval for pair in pairs if is_flaky(pair)),
        "cost_difference": cost,
        "cost_is_partial": cost is not None and cost_is_partial(comparison),
        "duration_difference": known(comparison, "duration_difference"),
        "detect": comparison.detect,
        "evals_needed": known(comparison, "evals_needed"),
        "changed": list(comparison.changed),
        "shared_attempts": comparison.shared_attempts,
        "outage": _outage(comparison) if comparison.HasField("outage") else None,
        "stopping": _stopping(comparison.stopping) if ran else None,
    }


def is_flaky(pair: rpc.PairedEval) -> bool:
    return any(0 < outcome.passed < tries(outcome) for outcome in (pair.a, pair.b))


def cost_is_partial(comparison: rpc.CompareResponse) -> bool:
    return comparison.a.summary.cost_is_partial or comparison.b.summary.cost_is_partial


def _side(side: rpc.SideSummary) -> Line:
    return experiment_object(side.summary) | {
        "mean_cost": known(side, "mean_cost"),
        "mean_duration": known(side, "mean_duration"),
        "runs": list(side.runs),
        "commit": side.commit or None,
        "dirty": side.dirty,
        "incomplete": side.incomplete,
        "stopped_early": side.stopped_early,
    }


def _outage(comparison: rpc.CompareResponse) -> Line:
    outage = comparison.outage
    return {"a": outage.a, "b": outage.b, "could_decide": hangs_on_the_outage(comparison)}


def _stopping(stopping: rpc.Stopping) -> Line:
    counts = ("decided", "evals", "taken", "attempts", "reused", "saved")
    return {name: getattr(stopping, name) for name in counts} | {
        "saved_cost": known(stopping, "saved_cost"),
        "cost": known(stopping, "cost"),
        "cost_is_partial": stopping.cost_is_partial,
        "seed": stopping.options.seed,
        "margin": stopping.options.margin or None,
    }


def _pair(pair: rpc.PairedEval) -> Line:
    return {"eval": pair.eval, "a": _outcome(pair.a), "b": _outcome(pair.b)}


def _outcome(outcome: rpc.EvalOutcome) -> Line:
    return {name: getattr(outcome, name) for name in ("passed", "failed", "errored", "locator")}
