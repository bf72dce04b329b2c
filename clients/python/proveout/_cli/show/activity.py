"""What happened in an attempt: its turns, commands and changed files."""

import shlex
from collections import Counter
from collections.abc import Sequence

from proveout._cli.show.page import Page
from proveout._feedback.wording import place
from proveout._json import known
from proveout._json_detail import change_name, status_name
from proveout._text import money, one_line, seconds
from proveout_protos.model_pb2 import Command, Diff, Turn

_LAST_TURNS = 3
_COMMANDS = 6
_FILES = 10
_TURN_ROLES = {"completed": "dim", "failed": "failed", "waiting": "warning"}
_FILE_ROLES = {"added": "passed", "deleted": "failed"}


def add_turns(page: Page, turns: Sequence[Turn]) -> None:
    """The first turn, which sets the task, and the last few."""
    if not turns:
        return
    page.heading("Turns", f"{len(turns):,}")
    has_sessions = any(turn.session for turn in turns)
    _add_turn(page, turns[0], has_sessions)
    page.more(len(turns) - 1 - _LAST_TURNS, "more")
    for turn in turns[1:][-_LAST_TURNS:]:
        _add_turn(page, turn, has_sessions)


def _add_turn(page: Page, turn: Turn, has_sessions: bool) -> None:
    reply, status = turn.reply, status_name(turn) or "never ended"
    notes = [
        f"session {turn.session}" if has_sessions else "",
        seconds(turn.duration),
        money(known(reply, "cost")) if reply.HasField("cost") else "",
        f"{len(turn.retries) + 1} tries" if turn.retries else "",
        place(turn.source),
    ]
    left = f"  turn {turn.index}  {page.style.paint(_TURN_ROLES.get(status, 'errored'), status)}"
    page.sided(left, page.dim("  ".join(filter(None, notes))))
    page.field("answered" if turn.HasField("responds_to") else "sent", turn.message)
    if turn.files:
        page.field("with", ", ".join(turn.files), most=1)
    if calls := Counter(event.name for event in reply.events if event.type == "action.called"):
        page.field(
            "tools", ", ".join(f"{name} ({n})" if n > 1 else name for name, n in calls.items()), most=2
        )
    asked = [event.text for event in reply.events if event.type == "input.requested"]
    for label, text in (("reply", reply.text), ("data", reply.data_json), ("asks", "\n".join(asked))):
        if text.strip():
            page.field(label, text, most=4 if label == "reply" else 2)


def add_commands(page: Page, commands: Sequence[Command]) -> None:
    """The last ones, failures first when not all fit."""
    if not commands:
        return
    failures = sum(map(_has_failed, commands))
    page.heading("Commands", f"{len(commands):,}" + (f", {failures:,} failed" if failures else ""))
    chosen = sorted(sorted(range(len(commands)), key=lambda at: (_has_failed(commands[at]), at))[-_COMMANDS:])
    for position in chosen:
        _add_command(page, commands[position])
    page.more(len(commands) - _COMMANDS, "more")


def _has_failed(command: Command) -> bool:
    return command.timed_out or command.exit_code != 0 or not command.HasField("exit_code")


def _add_command(page: Page, command: Command) -> None:
    has_failed = _has_failed(command)
    ending = f"exit {command.exit_code}" if command.HasField("exit_code") else "never ended"
    notes = [
        "timed out" if command.timed_out else ending if has_failed else "",
        "truncated" if command.truncated else "",
        seconds(command.duration),
        f"agent, turn {command.turn}"
        if command.HasField("turn")
        else place(command.source) or one_line(command.phase),
    ]
    argv = command.argv
    is_script = len(argv) == 3 and argv[0].endswith("sh") and argv[1] == "-c"
    typed = page.short(argv[2] if is_script else shlex.join(argv), page.width)
    page.sided(
        f"  {page.mark('failed' if has_failed else 'passed')} {typed}",
        page.dim("  ".join(filter(None, notes))),
    )
    if has_failed:
        for label, text in (("stdout", command.stdout), ("stderr", command.stderr)):
            if text.strip():
                page.field(label, text, most=2, tail=True)


def add_files(page: Page, diff: Diff) -> None:
    page.heading(
        "Files", f"{len(diff.files):,} changed" if diff.files else "" if diff.unavailable else "none changed"
    )
    if diff.unavailable:
        page.field("missing", diff.unavailable, indent=2)
    for file in diff.files[:_FILES]:
        change = change_name(file) or "changed"
        label = page.style.paint(_FILE_ROLES.get(change, "warning"), change.ljust(8))
        page.add(f"  {label}  {one_line(file.path)}")
    page.more(len(diff.files) - _FILES, "more")
