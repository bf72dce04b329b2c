"""What a stored attempt says of regrading: whether it was refused, and whether it may be."""

from collections.abc import Sequence

from proveout_protos.model_pb2 import (
    REPLAYABLE_ALL,
    REPLAYABLE_NOTHING,
    REPLAYABLE_PART,
    VERDICT_ERRORED,
    Attempt,
    Diff,
    Evidence,
    Replayable,
)

DIVERGED = "replay-diverged"


def lost_its_verdict(attempt: Attempt) -> bool:
    """Whether a regrade refused an attempt that had been graded, which leaves its results with no pass rate.

    Counted as not passed, it would blame the agent for the replay. Left out, it would tilt the rate, since a
    refusal can come of what the agent did.
    """
    return attempt.error.code == DIVERGED and attempt.previous_verdict != VERDICT_ERRORED


def is_unchecked_regrade(attempt: Attempt) -> bool:
    """Whether it was regraded without knowing what its agent had changed outside the ledger.

    All that its eval found in a sandbox may then be untrue of the agent's.
    """
    return bool(attempt.regraded_from) and not attempt.replayable


def note_named_server(diff: Diff, addresses: Sequence[str]) -> None:
    """Marks each turn as not wholly recorded if a server is open to the sandbox: it may hold the work."""
    for part in diff.turns if addresses else ():
        if part.HasField("unrecorded") and not part.unrecorded.WhichOneof("change"):
            part.unrecorded.server = addresses[0]


def replayable(attempt: Attempt, evidence: Evidence) -> Replayable.ValueType:
    """How much of an attempt's turns a replay can restore, given its evidence as it will be stored."""
    provenance = evidence.provenance
    if provenance.altered_turns or provenance.shared_state:
        return REPLAYABLE_NOTHING
    if evidence.HasField("diff"):
        parts = evidence.diff.turns
        if evidence.diff.unavailable or any(part.folders.is_partial for part in parts):
            return REPLAYABLE_NOTHING
        observed = (part for part in parts if part.HasField("unrecorded"))
        clean = {part.turn for part in observed if not part.unrecorded.WhichOneof("change")}
        if any(part.turn not in clean for part in parts):
            return REPLAYABLE_PART
    # Evals read the project's files. What an agent writes elsewhere on the host, such as a log, is its own.
    for path in attempt.agent_use.writes:
        if not path.startswith(("/", "../")):
            return REPLAYABLE_PART
    return REPLAYABLE_ALL
