"""The small values that the objects of `--json` are made of."""

import json
import math
from typing import Any

from google.protobuf.message import Message

from proveout_protos.model_pb2 import Attempt, Error, ExperimentSummary, RunResult, SourceLine

Line = dict[str, Any]


def known(message: Message, field: str) -> float | None:
    """An optional number, or None if it is unset or not finite."""
    return finite(getattr(message, field)) if message.HasField(field) else None


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def recalled_object(message: Attempt | ExperimentSummary | RunResult) -> Line | None:
    if not message.HasField("recalled"):
        return None
    recalled = message.recalled
    return {"requests": recalled.requests, "cost": known(recalled, "cost"), "oldest": recalled.oldest}


def source_object(source: SourceLine) -> Line | None:
    return {"file": source.file, "line": source.line or None} if source.file else None


def error_object(error: Error, owner: str | None = None) -> Line:
    """An error's fields. Only an attempt's error has an owner."""
    return {
        "code": error.code,
        "owner": owner,
        "phase": error.phase or None,
        "message": error.message,
        "source": source_object(error.source),
        "causes": list(error.causes),
        "progress": list(error.progress),
    }


def json_value(text: str) -> object:
    """Parses stored JSON. Any worker may have written it, so what is not JSON stays text."""
    try:
        return json.loads(text, parse_float=_number, parse_constant=_number) if text else None
    except (ValueError, RecursionError):
        return text


def _number(text: str) -> float | None:
    return finite(float(text))
