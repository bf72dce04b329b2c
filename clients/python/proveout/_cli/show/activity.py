"""What happened in an attempt, in brief: its turns, commands and changed files."""

from collections import Counter
from collections.abc import Sequence

from proveout._cli.output.cells import pad
from proveout._cli.output.wording import place
from proveout._cli.show.cards import has_failed, typed
from proveout._cli.show.page import Page
from proveout._cli.show.words import tally, turn_name, word
from proveout._json.attempts import change_name, status_name
from proveout._json.values import known
from proveout_common.text.display import money, one_line, seconds
from proveout_common.text.i18n import _
from proveout_common.text.relaying import relayed
from proveout_protos.model_pb2 import Command, Diff, Turn

_LAST_TURNS = 2
_COMMANDS = 6
_FILES = 10
_TURN_ROLES = {"completed": "dim", "failed": "failed", "waiting": "warning"}
_FILE_ROLES = {"added": "passed", "deleted": "failed"}


def add_turns(page: Page, turns: Sequence[Turn]) -> None:
    """The first turn, which sets the task, and the last few."""
    if not turns:
        return
    page.heading(_("Turns"), f"{len(turns):,}")
    has_sessions = any(turn.session for turn in turns)
    most = 4 if len(turns) == 1 else 2
    _add_turn(page, turns[0], has_sessions, most)
    page.more(len(turns) - 1 - _LAST_TURNS)
    for turn in turns[1:][-_LAST_TURNS:]:
        _add_turn(page, turn, has_sessions, most)


def add_turn_heading(page: Page, turn: Turn, has_sessions: bool, indent: str = "  ") -> None:
    status = status_name(turn)
    notes = [
        _("session {number}").format(number=turn.session) if has_sessions else "",
        seconds(turn.duration),
        money(known(turn.reply, "cost"), turn.reply.cost_is_partial) if turn.reply.HasField("cost") else "",
        _("{count} tries").format(count=len(turn.retries) + 1) if turn.retries else "",
        place(turn.source),
    ]
    name = turn_name(turn.index) if indent else page.style.paint("bold", turn_name(turn.index))
    page.sided(
        f"{indent}{name}  {page.style.paint(_TURN_ROLES.get(status or '', 'errored'), word(status))}", notes
    )


def _add_turn(page: Page, turn: Turn, has_sessions: bool, most: int) -> None:
    reply = turn.reply
    add_turn_heading(page, turn, has_sessions)
    page.field(_("answered") if turn.HasField("responds_to") else _("sent"), turn.message, most=min(most, 3))
    page.field(_("with"), ", ".join(turn.files), most=1)
    calls = Counter(event.name for event in reply.events if event.type == "action.called")
    page.field(_("tools"), ", ".join(f"{name} ({n})" if n > 1 else name for name, n in calls.items()), most=2)
    page.field(_("reply"), reply.text, most=most)
    page.field(_("data"), reply.data_json, most=2)
    page.field(
        _("asks"), "\n".join(each.text for each in reply.events if each.type == "input.requested"), most=2
    )


def add_commands(page: Page, commands: Sequence[Command]) -> None:
    """The last ones, failures first when not all fit."""
    if not commands:
        return
    failures = tally({"failed": sum(map(has_failed, commands))})
    page.heading(_("Commands"), _(", ").join(filter(None, [f"{len(commands):,}", failures])))
    chosen = sorted(sorted(range(len(commands)), key=lambda at: (has_failed(commands[at]), at))[-_COMMANDS:])
    for position in chosen:
        command = commands[position]
        mark = page.mark("failed" if has_failed(command) else "passed")
        page.sided(
            f"  {mark} {page.short(typed(command), page.width)}", [*command_notes(command), f"cmd{position}"]
        )
        if has_failed(command):
            page.field(_("stdout"), command.stdout, most=2, tail=True)
            page.field(_("stderr"), command.stderr, most=2, tail=True)
    page.more(len(commands) - _COMMANDS)


def command_notes(command: Command) -> list[str]:
    by_agent = _("agent, turn {number}").format(number=command.turn)
    return [
        command_ending(command),
        _("verifier {number}").format(number=command.verifier) if command.verifier else "",
        _("truncated") if command.truncated else "",
        seconds(command.duration),
        by_agent if command.HasField("turn") else place(command.source) or one_line(command.phase),
    ]


def command_ending(command: Command) -> str:
    """Empty for a success."""
    if command.timed_out:
        return _("timed out")
    if not command.HasField("exit_code"):
        return word(None)
    return _("exit {code}").format(code=command.exit_code) if command.exit_code else ""


def add_files(page: Page, diff: Diff) -> None:
    changed = _("{count} changed").format(count=f"{len(diff.files):,}")
    page.heading(_("Files"), changed if diff.files else "" if diff.unavailable else _("none changed"))
    page.field(_("missing"), relayed(diff.unavailable), indent=2)
    for file in diff.files[:_FILES]:
        change = change_name(file) or "modified"
        label = page.style.paint(_FILE_ROLES.get(change, "warning"), pad(word(change), 8))
        page.add(f"  {label}  {page.name(file.path, page.width - 12)}")
    page.more(len(diff.files) - _FILES)
