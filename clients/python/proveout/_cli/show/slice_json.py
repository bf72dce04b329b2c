"""What each slice adds to an attempt's object under `--json`. Nothing is shortened."""

import base64
from typing import Any

from proveout._cli.show.cards import Card
from proveout._cli.show.source import marks_of, source_text
from proveout._cli.show.subject import Subject
from proveout._cli.show.timing import Timed, phases_of
from proveout._json.attempts import attempt_detail, attempt_line, command_object
from proveout._json.values import Line, json_value


def subject_object(subject: Subject) -> Line:
    """With --grep or --expand, the evidence that they did not pick is left out."""
    attempt, request = subject.attempt, subject.request
    line = (
        attempt_line(attempt)
        if request.picks_cards and len(request.slices) == 1
        else attempt_detail(attempt, subject.evidence)
    )
    if "source" in request.slices:
        line["sources"] = _sources(subject)
    if "execution" in request.slices:
        line["cards"] = [_card(card) for card in subject.cards]
    if "timing" in request.slices:
        line["phases"] = [_timed(phase) for phase in phases_of(subject.evidence)]
    if "diff" in request.slices:
        line |= _patch(subject)
    return line


def _sources(subject: Subject) -> list[Line]:
    positions = {check.index: at for at, check in enumerate(subject.evidence.checks)}
    return [
        {
            "file": path,
            "text": source_text(subject, path),
            "marks": [
                {
                    "line": number,
                    "checks": [positions[check.index] for check in marks.checks],
                    "turns": [turn.index for turn in marks.turns],
                    "commands": list(marks.commands),
                    "error": marks.error is not None,
                }
                for number, marks in sorted(lines.items())
            ],
        }
        for path, lines in marks_of(subject.attempt, subject.evidence).items()
        if path
    ]


def _card(card: Card) -> Line:
    line: Line = {"id": card.id, "type": card.type, "turn": card.turn.index if card.turn else None}
    if card.command:
        return line | {"status": card.status} | command_object(card.command)
    values: dict[str, Any] = dict.fromkeys(("text", "input", "output", "data"))
    for part in card.parts:
        # A result may have both an output and a text.
        name = "text" if values.get(part.name) is not None else part.name
        values[name] = json_value(part.stored) if part.is_json else part.stored
    values["files"] = list(card.turn.files) if card.turn and "files" in values else []
    return (
        line | {name: getattr(card, name) or None for name in ("role", "name", "call_id", "status")} | values
    )


def _timed(timed: Timed) -> Line:
    return {
        "name": timed.name,
        "id": timed.id,
        "start": timed.start,
        "duration": timed.duration,
        "children": [_timed(child) for child in timed.children],
    }


def _patch(subject: Subject) -> Line:
    diff = subject.evidence.diff
    if diff.unavailable or not subject.evidence.HasField("diff"):
        return {"patch": None, "patch_base64": None}
    patch = subject.blob(diff.patch_sha256) if diff.patch_sha256 else b""
    try:
        return {"patch": patch.decode(), "patch_base64": None}
    except UnicodeDecodeError:
        return {"patch": None, "patch_base64": base64.b64encode(patch).decode()}
