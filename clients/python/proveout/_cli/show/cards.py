"""An attempt's turns and commands as cards, in order, with each call joined to its result."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from proveout_common.results.steps import Step, steps_of
from proveout_protos.model_pb2 import Command, Evidence, Turn


@dataclass(frozen=True)
class Part:
    name: str
    # As it is stored.
    stored: str
    is_json: bool = False

    @property
    def text(self) -> str:
        """JSON without the escapes that hide a text: a string is itself, and so are an object's long ones."""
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


@dataclass
class Card:
    id: str
    # An event's type, or "command".
    type: str
    turn: Turn | None
    role: str = ""
    name: str = ""
    # Empty if nobody said how it ended.
    status: str = ""
    call_id: str = ""
    parts: list[Part] = field(default_factory=list)
    command: Command | None = None

    def is_named_by(self, wanted: str) -> bool:
        return wanted in ("all", self.id, self.turn and f"t{self.turn.index}")


def cards_of(evidence: Evidence) -> list[Card]:
    """Events have no times, so an agent's commands come after the events of their turn, before its reply."""
    turns = {turn.index: turn for turn in evidence.turns}
    inside: defaultdict[int, list[Card]] = defaultdict(list)
    timed: list[tuple[float, list[Card]]] = []
    for position, command in enumerate(evidence.commands):
        turn = turns.get(command.turn) if command.HasField("turn") else None
        card = _command_card(position, command, turn)
        if turn is None:
            timed.append((command.start, [card]))
        else:
            inside[turn.index].append(card)
    for turn, steps in zip(evidence.turns, steps_of(evidence.turns), strict=True):
        cards = _turn_cards(turn, steps)
        end = len(cards) - (cards[-1].role == "assistant")
        timed.append((turn.start, [*cards[:end], *inside[turn.index], *cards[end:]]))
    return [card for _, cards in sorted(timed, key=lambda each: each[0]) for card in cards]


def typed(command: Command) -> str:
    argv = command.argv
    return argv[2] if len(argv) == 3 and argv[0].endswith("sh") and argv[1] == "-c" else shlex.join(argv)


def has_failed(command: Command) -> bool:
    return command.timed_out or command.exit_code != 0 or not command.HasField("exit_code")


def _command_card(position: int, command: Command, turn: Turn | None) -> Card:
    parts = _present(
        Part("argv", typed(command)), Part("stdout", command.stdout), Part("stderr", command.stderr)
    )
    status = "failed" if has_failed(command) else "completed"
    return Card(f"cmd{position}", "command", turn, status=status, parts=parts, command=command)


def _turn_cards(turn: Turn, steps: Sequence[Step]) -> list[Card]:
    sent = [Part("text", turn.message), *_present(Part("files", "\n".join(turn.files)))]
    cards = [Card("", "message", turn, role="user", parts=sent)]
    for step in steps:
        is_echo = len(cards) == 1 and step.event.role == "user" and step.event.text == turn.message
        if not (step.call or is_echo):
            cards.append(_step_card(step, turn))
    said = [event.text for event in turn.reply.events if event.type == "message" and event.role != "user"]
    is_new = _squeezed([turn.reply.text]) not in (_squeezed(said[-1:]), _squeezed(said), "")
    if reply := _present(Part("text", turn.reply.text * is_new), Part("data", turn.reply.data_json, True)):
        cards.append(Card("", "message", turn, role="assistant", parts=reply))
    for position, card in enumerate(cards):
        card.id = f"t{turn.index}.c{position}"
    return cards


def _step_card(step: Step, turn: Turn) -> Card:
    event = step.event
    parts = _present(
        Part("text", event.text),
        Part("input", event.input_json, True),
        Part("output", event.output_json, True),
    )
    if step.result is not None:
        parts += _present(Part("output", step.result.output_json, True), Part("output", step.result.text))
    role = (event.role or "assistant") if event.type == "message" else ""
    return Card("", event.type, turn, role, event.name, step.status, event.call_id, parts)


def _present(*parts: Part) -> list[Part]:
    return [part for part in parts if part.stored]


def _squeezed(texts: Sequence[str]) -> str:
    return "".join("".join(texts).split())


def _has_lines(value: object) -> bool:
    return isinstance(value, str) and "\n" in value.strip()


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
