"""Says where a call's input departs from what a check asked for, when it is too long to be shown whole."""

import json
from typing import Any

from proveout_common.matching.equality import compare
from proveout_common.matching.texts import normal_value
from proveout_runner.checks.arguments import (
    Pattern,
)
from proveout_runner.checks.calls import Call, mentions


def first_miss(call: Call, part: object) -> str:
    """For a call that does not fit. Empty if it shows its whole input, or if nothing certain can be said."""
    if not isinstance(part, dict | list) or call.event.input_json in str(call):
        return ""
    try:
        given = json.loads(call.event.input_json)
        if isinstance(given, str) and isinstance(part, dict):
            given = json.loads(given)
        finding = compare(_asked_of(normal_value(given), part), part)
    except (ValueError, TimeoutError):
        return ""
    return finding.seen if finding.score == 0 else ""


def _asked_of(given: Any, part: Any) -> Any:
    """The input without the keys that the check leaves open, and with each pattern where it matches."""
    if isinstance(part, dict) and isinstance(given, dict):
        asked = {key: _asked_of(given[key], item) for key, item in part.items() if key in given}
        # Where a key is missing, the other keys show what the agent wrote instead.
        return asked if len(asked) == len(part) else given | asked
    if isinstance(part, list) and isinstance(given, list):
        return [*map(_asked_of, given, part), *given[len(part) :]]
    if isinstance(part, Pattern):
        return given if mentions(given, part) is False else part
    return given
