"""The object of `calibrate --json`."""

from proveout._json.values import Line
from proveout_protos.runner_pb2 import CalibrateResponse, Calibration, CorrectedRate, Estimate


def calibration_object(response: CalibrateResponse, unlabelled: int) -> Line:
    return {"judges": [_judge(judge) for judge in response.judges], "unlabelled": unlabelled}


def label_counts(judge: Calibration) -> tuple[int, int]:
    """Of passes and of fails."""
    return judge.true_passes + len(judge.false_fails), judge.true_fails + len(judge.false_passes)


def _judge(judge: Calibration) -> Line:
    passes, fails = label_counts(judge)
    return {
        "model": judge.model,
        "check": judge.check or None,
        "labels": {"pass": passes, "fail": fails},
        **_estimate("agreement", judge.agreement),
        **_estimate("sensitivity", judge.sensitivity),
        **_estimate("specificity", judge.specificity),
        "false_passes": list(judge.false_passes),
        "false_fails": list(judge.false_fails),
        "experiments": [_rate(rate) for rate in judge.experiments],
        "refusal": _refusal(judge),
    }


def _rate(rate: CorrectedRate) -> Line:
    return {
        "id": rate.experiment,
        **_estimate("observed", rate.observed),
        **_estimate("corrected", rate.corrected),
        **{name: getattr(rate, name) for name in ("evals", "attempts", "labelled", "unscored", "overruled")},
        "refusal": _refusal(rate),
    }


def _estimate(name: str, estimate: Estimate) -> Line:
    interval = list(estimate.interval) or None
    return {name: estimate.value if interval else None, f"{name}_interval": interval}


def _refusal(part: Calibration | CorrectedRate) -> Line | None:
    return {"code": part.refusal.code, "message": part.refusal.message} if part.HasField("refusal") else None
