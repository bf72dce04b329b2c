"""An attempt's transcript: its turns and commands as cards, in order, with each call joined to its result."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

from proveout_common.results.steps import Step, steps_of
from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import Command, Evidence, Turn


def transcript_of(evidence: Evidence) -> views.Transcript:
    # Each turn's cards, and each command of the eval's, with the time at which it began.
    timed: list[tuple[float, list[views.Card]]] = []
    by_agent: defaultdict[int, list[views.Card]] = defaultdict(list)
    for position, turn in enumerate(turns_of_commands(evidence)):
        command = evidence.commands[position]
        card = _command_card(command, position, turn)
        if turn is None:
            timed.append((command.start, [card]))
        else:
            by_agent[turn].append(card)
    joined = steps_of(evidence.turns)
    results = {
        step.call: (turn, event)
        for turn, steps in enumerate(joined)
        for event, step in enumerate(steps)
        if step.call
    }
    for position, steps in enumerate(joined):
        cards = _turn_cards(evidence.turns[position], position, steps, results)
        end = len(cards) - (cards[-1].role == "assistant")
        timed.append((evidence.turns[position].start, [*cards[:end], *by_agent[position], *cards[end:]]))
    timed.sort(key=lambda each: each[0])
    return views.Transcript(cards=[card for _, cards in timed for card in cards])


def turns_of_commands(evidence: Evidence) -> list[int | None]:
    """For each command, the position of the turn in which the agent ran it, or None if it did not."""
    positions = {turn.index: position for position, turn in enumerate(evidence.turns)}
    return [positions.get(each.turn) if each.HasField("turn") else None for each in evidence.commands]


def command_line(command: Command) -> str:
    """A command as one would type it. One that only hands a script to a shell is that script."""
    argv = command.argv
    return argv[2] if len(argv) == 3 and argv[0].endswith("sh") and argv[1] == "-c" else shlex.join(argv)


def _command_card(command: Command, position: int, turn: int | None) -> views.Card:
    has_failed = command.timed_out or command.exit_code != 0 or not command.HasField("exit_code")
    return views.Card(
        id=f"cmd{position}",
        kind=views.CARD_KIND_COMMAND,
        turn=turn,
        position=position,
        type="command",
        status="failed" if has_failed else "completed",
        command_line=command_line(command),
    )


def _turn_cards(
    turn: Turn, position: int, steps: Sequence[Step], results: Mapping[Step, tuple[int, int]]
) -> list[views.Card]:
    cards = [views.Card(kind=views.CARD_KIND_SENT, type="message", role="user")]
    for at, step in enumerate(steps):
        event = step.event
        is_echo = len(cards) == 1 and event.role == "user" and event.text == turn.message
        if step.call or is_echo:
            continue
        card = views.Card(kind=views.CARD_KIND_EVENT, position=at, type=event.type, status=step.status)
        if event.type == "message":
            card.role = event.role or "assistant"
        elif step in results:
            card.result.turn, card.result.event = results[step]
        else:
            card.lacks_result = step.is_call and not (step.status or event.output_json)
        cards.append(card)
    has_new_text = _has_new_text(turn)
    if has_new_text or turn.reply.data_json:
        kind = views.CARD_KIND_REPLY if has_new_text else views.CARD_KIND_DATA
        cards.append(views.Card(kind=kind, type="message", role="assistant"))
    for number, card in enumerate(cards):
        card.id, card.turn = f"t{turn.index}.c{number}", position
    return cards


def _has_new_text(turn: Turn) -> bool:
    """Whether the reply is more than one of the turn's messages, or its last ones joined, but for spacing."""
    reply = "".join(turn.reply.text.split())
    messages = [each for each in turn.reply.events if each.type == "message" and each.role != "user"]
    said = ["".join(message.text.split()) for message in messages]
    if reply in said:
        return False
    while said and reply.endswith(said[-1]):
        reply = reply.removesuffix(said.pop())
    return bool(reply)
