"""The error of an attempt that a regrade refused."""

from proveout_protos.model_pb2 import VERDICT_ERRORED, Attempt

DIVERGED = "replay-diverged"


def lost_its_verdict(attempt: Attempt) -> bool:
    """Counted as not passed, it would blame the agent for the replay. Left out, it would tilt the rate,
    since a refusal can come of what the agent did."""
    return attempt.error.code == DIVERGED and attempt.previous_verdict != VERDICT_ERRORED
