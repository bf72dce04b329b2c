"""The least score that passes a check."""

from proveout_protos.model_pb2 import Check


def threshold_of(check: Check) -> float:
    if check.HasField("threshold"):
        return check.threshold
    if check.measurement:
        return 0.0
    return 0.5 if check.HasField("judge") else 1.0
