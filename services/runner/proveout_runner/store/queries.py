"""Gives a typed form to the checks' queries that were stored under worker protocol 1.

Those have the check's name in field 1 and its arguments, as a JSON object, in field 2. Both are now reserved.
"""

import contextlib
import json
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from proveout_common.matching.vocabulary import PATTERN_KEY
from proveout_protos.checks_pb2 import EvidenceQuery
from proveout_protos.model_pb2 import Evidence

_LARGEST_COUNT = 2**64 - 1


def type_queries(evidence: Evidence) -> None:
    """Sets the `check` of each such query. One that fits no typed check is left as it is."""
    for check in evidence.checks:
        if check.HasField("evidence") and not (query := check.evidence).WhichOneof("check"):
            unknown: Any = UnknownFieldSet(query)
            old = {field.field_number: field.data for field in unknown}
            # Any worker may have written it.
            with contextlib.suppress(KeyError, ValueError, TypeError, AttributeError, RecursionError):
                query.MergeFrom(_typed(old[1].decode(), json.loads(old.get(2) or "{}")))
                query.DiscardUnknownFields()


def _typed(kind: str, arguments: dict[str, Any]) -> EvidenceQuery:
    fields = getattr(EvidenceQuery(), kind).DESCRIPTOR.fields_by_name
    typed: dict[str, Any] = {}
    for name, value in arguments.items():
        if name not in fields:
            typed[f"{name}_json"] = json.dumps(value, ensure_ascii=False)
        elif fields[name].message_type:
            typed[name] = list(map(_match, value)) if isinstance(value, list) else _match(value)
        elif isinstance(value, dict):
            typed[name] = value[PATTERN_KEY]
        else:
            typed[name] = min(value, _LARGEST_COUNT) if isinstance(value, int) else value
    check: dict[str, Any] = {kind: typed}
    return EvidenceQuery(**check)


def _match(text: Any) -> dict[str, str]:
    return {"literal": text} if isinstance(text, str) else {"pattern": text[PATTERN_KEY]}
