"""Tells which turns stopped before the agent had finished. What such a turn lacks proves nothing."""

from proveout_common.matching.previews import excerpt
from proveout_protos.model_pb2 import TURN_STATUS_FAILED, Turn


def why_unfinished(turn: Turn) -> str:
    """Empty unless it failed with an error, or with no word: an agent that explains a failure finished."""
    reply = turn.reply
    if reply.status != TURN_STATUS_FAILED:
        return ""
    errors = [event.text for event in reply.events if event.type == "error"]
    if not errors and (reply.text or reply.data_json):
        return ""
    cause = excerpt(errors[-1], 0, 200).rstrip(".") if errors else ""
    return f"turn {turn.index} did not complete, so what it lacks proves nothing" + (cause and f" ({cause})")


def has_negation(pattern: str) -> bool:
    """Whether a regular expression can match because of what a text lacks, as ^(?!.*sorry) does."""
    return "(?!" in pattern or "(?<!" in pattern
