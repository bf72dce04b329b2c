"""Reads a comparison, alike for the command line and the viewer: how each eval moved, and the gate."""

from proveout_protos.runner_pb2 import CompareResponse, EvalOutcome, PairedEval


def tries(outcome: EvalOutcome) -> int:
    return outcome.passed + outcome.failed + outcome.errored


def difference(a: EvalOutcome, b: EvalOutcome) -> float:
    """B's pass rate less A's. It takes a single division, so that equal differences are equal floats."""
    return (b.passed * tries(a) - a.passed * tries(b)) / (tries(a) * tries(b))


def extremes(a: EvalOutcome, b: EvalOutcome) -> tuple[float, float]:
    """The difference if the attempts that say nothing had all gone against B, and all for it."""
    both = tries(a) * tries(b)
    return (
        (b.passed * tries(a) - (a.passed + a.unknown) * tries(b)) / both,
        ((b.passed + b.unknown) * tries(a) - a.passed * tries(b)) / both,
    )


def lacks_a_graded_side(comparison: CompareResponse) -> bool:
    return not all(side.summary.passed or side.summary.failed for side in (comparison.a, comparison.b))


def hangs_on_the_outage(comparison: CompareResponse) -> bool:
    """Whether there is no finding, though there would be one had some errors come out otherwise."""
    outage = comparison.outage
    if lacks_a_graded_side(comparison):
        return bool(outage.a or outage.b)
    return bool(outage.worst) and not comparison.finding and (outage.worst[1] < 0 or outage.best[0] > 0)


def is_partly_stale(comparison: CompareResponse) -> bool:
    """Whether a side lacks results of its present version, because it was run only in part."""
    a, b, left_out = comparison.a, comparison.b, comparison.left_out
    is_short = (a.incomplete and left_out.only_b) or (b.incomplete and left_out.only_a)
    return bool(a.summary.outdated or b.summary.outdated or is_short)


def has_regressed(comparison: CompareResponse, margin: float) -> bool | None:
    """Whether the regression gate is missed. None if the results do not settle that."""
    if not comparison.interval:
        return None
    if comparison.interval[1] < -margin:
        return True
    could_have = comparison.outage.worst and comparison.outage.worst[1] < -margin
    return None if could_have or is_partly_stale(comparison) else False


def was_cut_short(comparison: CompareResponse) -> bool:
    return comparison.a.summary.cut_short or comparison.b.summary.cut_short


def shift(comparison: CompareResponse, pair: PairedEval) -> float:
    """How much better B did on the eval. After early exit, only whether it passed at all means anything."""
    if was_cut_short(comparison):
        return bool(pair.b.passed) - bool(pair.a.passed)
    return difference(pair.a, pair.b)
