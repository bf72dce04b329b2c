"""The transcript's cards as texts, and the piece of each text that a page previews."""

import json
from dataclasses import dataclass
from functools import cached_property

from proveout._cli.show.request import Grep
from proveout_protos import views_pb2
from proveout_protos.model_pb2 import Command, Event, Evidence, Turn
from proveout_protos.views_pb2 import (
    CARD_KIND_COMMAND,
    CARD_KIND_EVENT,
    CARD_KIND_REPLY,
    CARD_KIND_SENT,
    Transcript,
)

LINES = 3
_BYTES = 1024
_BEFORE_A_MATCH = 30


@dataclass(frozen=True)
class Part:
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


@dataclass(frozen=True)
class Card:
    """A card of the transcript, with the evidence that it points at."""

    view: views_pb2.Card
    evidence: Evidence

    @property
    def id(self) -> str:
        return self.view.id

    @property
    def type(self) -> str:
        return self.view.type

    @property
    def role(self) -> str:
        return self.view.role

    @property
    def status(self) -> str:
        return self.view.status

    @property
    def turn(self) -> Turn | None:
        return self.evidence.turns[self.view.turn] if self.view.HasField("turn") else None

    @property
    def command(self) -> Command | None:
        return self.evidence.commands[self.view.position] if self.view.kind == CARD_KIND_COMMAND else None

    @property
    def name(self) -> str:
        """The tool's, skill's or subagent's."""
        return (
            self._event(self.view.turn, self.view.position).name if self.view.kind == CARD_KIND_EVENT else ""
        )

    @cached_property
    def parts(self) -> list[Part]:
        view = self.view
        if (command := self.command) is not None:
            return _present(
                Part("argv", view.command_line),
                Part("stdout", command.stdout),
                Part("stderr", command.stderr),
            )
        turn = self.evidence.turns[view.turn]
        if view.kind == CARD_KIND_SENT:
            return [Part("text", turn.message), *_present(Part("files", "\n".join(turn.files)))]
        if view.kind != CARD_KIND_EVENT:
            text = turn.reply.text if view.kind == CARD_KIND_REPLY else ""
            return _present(Part("text", text), Part("data", turn.reply.data_json, is_json=True))
        event = turn.reply.events[view.position]
        result = self._event(view.result.turn, view.result.event) if view.HasField("result") else Event()
        return _present(
            Part("text", event.text),
            Part("input", event.input_json, is_json=True),
            Part("output", event.output_json, is_json=True),
            Part("output", result.output_json, is_json=True),
            Part("output", result.text),
        )

    def is_named_by(self, wanted: str) -> bool:
        """Whether `--expand` with this word takes it."""
        return wanted in ("all", self.id, self.turn and f"t{self.turn.index}")

    def _event(self, turn: int, position: int) -> Event:
        return self.evidence.turns[turn].reply.events[position]


def cards_of(transcript: Transcript, evidence: Evidence) -> list[Card]:
    return [Card(view, evidence) for view in transcript.cards]


def _present(*parts: Part) -> list[Part]:
    return [part for part in parts if part.stored]


def _has_lines(value: object) -> bool:
    return isinstance(value, str) and "\n" in value.strip()


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Preview:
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
