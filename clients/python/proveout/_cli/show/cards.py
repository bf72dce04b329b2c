"""The transcript's cards as texts, and the piece of each text that a page previews."""

import json
from typing import NamedTuple

from proveout._cli.show.request import Grep
from proveout_common.results.steps import events_of
from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import Command, Evidence, Turn

LINES = 3
_BYTES = 1024
_BEFORE_A_MATCH = 30


class Part(NamedTuple):
    """One text of a card, such as a call's input."""

    name: str
    # As it is stored.
    stored: str
    is_json: bool = False

    @property
    def text(self) -> str:
        """The text to read. A JSON string is itself, and so are an object's strings of many lines."""
        if not self.is_json:
            return self.stored
        try:
            value = json.loads(self.stored)
            if isinstance(value, dict) and any(map(_has_lines, value.values())):
                fields = sorted(value.items(), key=lambda item: _has_lines(item[1]))
                return "\n".join(f"{name}: {_written(each)}" for name, each in fields)
            return _written(value)
        except (ValueError, RecursionError):
            return self.stored


class Card(NamedTuple):
    """A card of the transcript, with the evidence that it points at."""

    view: views.Card
    turn: Turn | None
    command: Command | None
    # The tool's, skill's or subagent's.
    name: str
    parts: list[Part]


def cards_of(transcript: views.Transcript, evidence: Evidence) -> list[Card]:
    turns = list(evidence.turns)
    return [
        _card(view, turns[view.turn] if view.HasField("turn") else None, evidence)
        for view in transcript.cards
    ]


def _card(view: views.Card, turn: Turn | None, evidence: Evidence) -> Card:
    if turn is None or view.kind == views.CARD_KIND_COMMAND:
        command = evidence.commands[view.position]
        texts = {"argv": view.command_line, "stdout": command.stdout, "stderr": command.stderr}
        return Card(view, turn, command, "", [Part(name, text) for name, text in texts.items() if text])
    if view.kind == views.CARD_KIND_SENT:
        files = [Part("files", "\n".join(turn.files))] if turn.files else []
        return Card(view, turn, None, "", [Part("text", turn.message), *files])
    event, result = events_of(view, evidence)
    parts = [
        ("text", event.text, False),
        ("input", event.input_json, True),
        ("output", event.output_json, True),
        ("output", result.output_json, True),
        ("output", result.text, False),
        ("data", "" if view.kind == views.CARD_KIND_EVENT else turn.reply.data_json, True),
    ]
    return Card(
        view, turn, None, event.name, [Part(name, text, is_json) for name, text, is_json in parts if text]
    )


def _has_lines(value: object) -> bool:
    return isinstance(value, str) and "\n" in value.strip()


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Preview(NamedTuple):
    """The piece of a text that a card shows: 3 lines and 1 KiB at most."""

    lines: list[str]
    is_cut: bool
    # Whether text was left out before the first line.
    starts_late: bool = False


def preview(text: str, *, grep: Grep | None = None, tail: bool = False) -> Preview:
    """Picks the first lines that are not blank, the last ones, or those that match."""
    lines = [line for line in text.split("\n") if line.strip()]
    chosen = (_matching(text, grep) if grep else []) or (lines[-LINES:] if tail else lines[:LINES])
    kept, room = [], _BYTES
    for line in reversed(chosen) if tail else chosen:
        if room > 0:
            data = line.encode("utf-8", "surrogatepass")
            piece = data[-room:] if tail and not grep else data[:room]
            kept.append(line if len(data) <= room else piece.decode("utf-8", "ignore"))
            room -= len(data)
    kept = kept[::-1] if tail else kept
    is_cut = kept != lines
    return Preview(kept, is_cut, is_cut and bool(kept) and not lines[0].startswith(kept[0]))


def _matching(text: str, grep: Grep) -> list[str]:
    """The first lines that match. A long one is shown from just before its match."""
    found: list[str] = []
    end = -1
    for start, _ in grep.spans(text):
        if start > end:
            begin = text.rfind("\n", 0, start) + 1
            end = text.find("\n", start) % (len(text) + 1)
            is_far = start - begin > 3 * _BEFORE_A_MATCH
            if (line := text[start - _BEFORE_A_MATCH if is_far else begin : end]).strip():
                found.append(line)
            if len(found) == LINES:
                break
    return found
