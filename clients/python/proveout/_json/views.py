"""The runner's views of an attempt as JSON: what each slice of `show` adds under `--json`."""

import base64
from collections.abc import Callable, Iterable
from typing import TypeVar

from proveout._json.attempts import command_object
from proveout._json.values import Line, json_value
from proveout_common.results.steps import events_of
from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import Evidence

_Node = TypeVar("_Node")


def source_objects(source: views.MarkedSource) -> list[Line]:
    return [
        {
            "file": file.path,
            "text": file.text if file.HasField("text") else None,
            "marks": [
                {
                    "line": mark.line,
                    "checks": list(mark.checks),
                    "turns": list(mark.turns),
                    "commands": list(mark.commands),
                    "error": mark.error,
                }
                for mark in file.marks
            ],
        }
        for file in source.files
        if file.path
    ]


def card_object(card: views.Card, evidence: Evidence) -> Line:
    line: Line = {"id": card.id, "type": card.type, "turn": card.turn if card.HasField("turn") else None}
    if card.kind == views.CARD_KIND_COMMAND:
        return line | {"status": card.status} | command_object(evidence.commands[card.position])
    turn, is_sent = evidence.turns[card.turn], card.kind == views.CARD_KIND_SENT
    event, result = events_of(card, evidence)
    line |= {
        "role": card.role or None,
        "name": event.name or None,
        "call_id": event.call_id or None,
        "status": card.status or None,
        "text": event.text if event.text or is_sent else None,
        "input": json_value(event.input_json),
        "output": json_value(event.output_json),
        "data": None if is_sent or card.kind == views.CARD_KIND_EVENT else json_value(turn.reply.data_json),
        "files": list(turn.files) if is_sent else [],
    }
    # A result may have both an output and a text.
    for value in (json_value(result.output_json), result.text or None):
        if value is not None:
            line["output" if line["output"] is None else "text"] = value
    return line


def patch_fields(patch: bytes | None) -> Line:
    """The exact patch as text or, if it is not UTF-8, in base64."""
    if patch is None:
        return {"patch": None, "patch_base64": None}
    try:
        return {"patch": patch.decode(), "patch_base64": None}
    except UnicodeDecodeError:
        return {"patch": None, "patch_base64": base64.b64encode(patch).decode()}


def nested(
    entries: Iterable[views.TimelineEntry], make: Callable[[views.TimelineEntry, list[_Node]], _Node]
) -> list[_Node]:
    """The roots of a timeline's tree. `make` gets each entry with the list that its children will go into."""
    levels: list[list[_Node]] = [[]]
    for entry in entries:
        levels[entry.depth + 1 :] = [[]]
        levels[entry.depth].append(make(entry, levels[-1]))
    return levels[0]


def phase_object(entry: views.TimelineEntry, children: list[Line]) -> Line:
    return {
        "name": entry.name,
        "id": entry.id or None,
        "start": entry.start,
        "duration": entry.duration,
        "children": children,
    }
