"""Which way a paired eval moved, by one rule for the command line and the viewer."""

from proveout_protos.runner_pb2 import CompareResponse, EvalOutcome, PairedEval


def tries(outcome: EvalOutcome) -> int:
    return outcome.passed + outcome.failed + outcome.errored


def difference(a: EvalOutcome, b: EvalOutcome) -> float:
    """Of their pass rates. With a single division, so that equal differences are equal floats."""
    return (b.passed * tries(a) - a.passed * tries(b)) / (tries(a) * tries(b))


def was_cut_short(comparison: CompareResponse) -> bool:
    return comparison.a.summary.cut_short or comparison.b.summary.cut_short


def shift(comparison: CompareResponse, pair: PairedEval) -> float:
    """How much better B did on the eval. After early exit, only whether it passed at all means anything."""
    if was_cut_short(comparison):
        return bool(pair.b.passed) - bool(pair.a.passed)
    return difference(pair.a, pair.b)
