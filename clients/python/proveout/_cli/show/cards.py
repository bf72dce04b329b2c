"""An attempt's turns and commands as cards, in order, with each call joined to its result."""

import json
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from proveout_protos.model_pb2 import TURN_STATUS_WAITING, Command, Event, Evidence, Turn

_CALL_OF = {"action.result": "action.called", "subagent.completed": "subagent.called"}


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
    waiting: dict[int, list[Card]] = {}
    for turn in evidence.turns:
        cards = _turn_cards(turn, waiting.pop(turn.session, []))
        if turn.reply.status == TURN_STATUS_WAITING:
            waiting[turn.session] = [card for card in cards if not card.status]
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


def _turn_cards(turn: Turn, carried: Sequence[Card]) -> list[Card]:
    """`carried` holds calls that waited for input: their results may come in this turn."""
    sent = [Part("text", turn.message), *_present(Part("files", "\n".join(turn.files)))]
    cards = [Card("", "message", turn, role="user", parts=sent)]
    unanswered: defaultdict[tuple[str, str], list[Card]] = defaultdict(list)
    for event in turn.reply.events:
        if call := _take_call(event, unanswered, carried):
            call.status = event.status or "completed"
            call.parts += _present(Part("output", event.output_json, True), Part("output", event.text))
        elif not (len(cards) == 1 and event.role == "user" and event.text == turn.message):
            cards.append(_event_card(event, turn))
            unanswered[event.type, event.call_id].append(cards[-1])
    said = [event.text for event in turn.reply.events if event.type == "message" and event.role != "user"]
    is_new = _squeezed([turn.reply.text]) not in (_squeezed(said[-1:]), _squeezed(said), "")
    if reply := _present(Part("text", turn.reply.text * is_new), Part("data", turn.reply.data_json, True)):
        cards.append(Card("", "message", turn, role="assistant", parts=reply))
    for position, card in enumerate(cards):
        card.id = f"t{turn.index}.c{position}"
    return cards


def _take_call(
    result: Event, unanswered: defaultdict[tuple[str, str], list[Card]], carried: Sequence[Card]
) -> Card | None:
    """Ids are unique within a turn only. Without ids, calls are answered in order."""
    if result.type not in _CALL_OF:
        return None
    key = _CALL_OF[result.type], result.call_id
    calls = unanswered[key] or [
        card for card in carried if (card.type, card.call_id) == key and not card.status
    ]
    for position, call in enumerate(calls):
        if result.call_id or result.name in ("", call.name):
            return calls.pop(position)
    return None


def _event_card(event: Event, turn: Turn) -> Card:
    parts = _present(
        Part("text", event.text),
        Part("input", event.input_json, True),
        Part("output", event.output_json, True),
    )
    role = (event.role or "assistant") if event.type == "message" else ""
    return Card("", event.type, turn, role, event.name, event.status, event.call_id, parts)


def _present(*parts: Part) -> list[Part]:
    return [part for part in parts if part.stored]


def _squeezed(texts: Sequence[str]) -> str:
    return "".join("".join(texts).split())


def _has_lines(value: object) -> bool:
    return isinstance(value, str) and "\n" in value.strip()


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
