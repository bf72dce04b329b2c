"""`show --execution`: an attempt's cards, turn by turn."""

import json
from collections.abc import Sequence

from proveout._cli.output.cells import cells, clip, pad
from proveout._cli.show.attempt import add_turn_heading, command_notes
from proveout._cli.show.cards import LINES, Card, Part, preview
from proveout._cli.show.page import Page, word
from proveout._cli.show.request import Grep
from proveout._cli.show.results import Subject
from proveout_common.text.display import one_line
from proveout_common.text.i18n import N_, _, ngettext

_MOST_CARDS = 300
_MOST_CARDS_AMONG_MANY = 12
_LABEL = 8
# By role, or else by type: a card's label and its colour.
_KINDS = {
    "user": (N_("user"), "active"),
    "assistant": (N_("agent"), "reused"),
    "thinking": (N_("thinking"), "dim"),
    "action.called": (N_("tool"), "warning"),
    "action.result": (N_("result"), "warning"),
    "skill.loaded": (N_("skill"), "warning"),
    "subagent.called": (N_("subagent"), "warning"),
    "subagent.completed": (N_("subagent"), "warning"),
    "input.requested": (N_("asks"), "reused"),
    "context.injected": (N_("context"), "dim"),
    "compaction": (N_("compacts"), "dim"),
    "error": (N_("error"), "failed"),
    "command": (N_("command"), "warning"),
}
_PARTS = {
    "input": N_("input"),
    "output": N_("output"),
    "data": N_("data"),
    "files": N_("with"),
    "stdout": N_("stdout"),
    "stderr": N_("stderr"),
}
_OUTCOMES = {"completed": "passed", "failed": "failed", "rejected": "skipped"}


def add_execution(page: Page, subject: Subject) -> None:
    cards, request, total = subject.cards, subject.request, len(subject.all_cards)
    if request.picks_cards:
        note = ngettext("{shown} of {count} card", "{shown} of {count} cards", total)
    else:
        note = ngettext("{count} card", "{count} cards", total)
    page.heading(_("Execution"), note.format(shown=f"{len(cards):,}", count=f"{total:,}"))
    if not total:
        page.say(_("It had no turn and ran no command."), 2)
    elif not cards:
        page.say(_("No card matches."), 2)
    most = _MOST_CARDS_AMONG_MANY if subject.is_one_of_many else _MOST_CARDS
    if len(cards) <= most or (request.expand and not subject.is_one_of_many):
        _add_cards(page, cards, subject)
        return
    first = most // 3
    _add_cards(page, cards[:first], subject)
    page.gap()
    rest = request.slice_words() if subject.is_one_of_many else ["--execution", "--expand", "all"]
    page.more(len(cards) - most, subject.command(*rest))
    _add_cards(page, cards[first - most :], subject)


def _add_cards(page: Page, cards: Sequence[Card], subject: Subject) -> None:
    id_width = max((len(card.view.id) for card in subject.cards), default=0)
    has_sessions = any(turn.session for turn in subject.evidence.turns)
    for position, card in enumerate(cards):
        if not position or card.turn is not cards[position - 1].turn:
            page.gap()
            if card.turn is not None:
                add_turn_heading(page, card.turn, has_sessions, indent="")
        _add_card(page, card, id_width, subject)


def _add_card(page: Page, card: Card, id_width: int, subject: Subject) -> None:
    view, grep = card.view, subject.request.grep
    label, role = _KINDS.get(view.role or view.type, ("", "dim"))
    label = page.style.paint(role, pad(_(label) if label else page.short(view.type, _LABEL), _LABEL))
    start, margin = f"{page.dim(pad(view.id, id_width))}  {label} ", id_width + _LABEL + 3
    title, parts, notes = _title(page, card, grep), card.parts, []
    if card.command:
        # The heading of its turn says whose command it is.
        notes = command_notes(card.command)[: -1 if card.turn else None]
        argv = parts[0].stored if parts and parts[0].name == "argv" else "\n"
        if argv.isprintable() and margin + cells(f"x {argv}  {'  '.join(notes)}") <= min(page.width, 100):
            title = f"{page.mark(_OUTCOMES[view.status])} {_highlighted(page, argv, grep)}"
            parts = parts[1:]
    if title or not parts:
        page.sided(start + title, notes)
        start = ""
    hidden = 0
    for part in parts:
        rows, is_cut = _rows(page, card, part, margin, subject)
        hidden += len(part.text.encode("utf-8", "surrogatepass")) if is_cut else 0
        if part.name in _PARTS or not start:
            page.add(*filter(None, [start]))
            name = _(_PARTS[part.name]) if part.name in _PARTS else "$" * (part.name == "argv")
            start = " " * (id_width + 2) + page.dim(pad(name, _LABEL)) + " "
        page.add_whole(*(((" " * margin if at else start) + row).rstrip(" ") for at, row in enumerate(rows)))
        start = ""
    if hidden:
        size = f"{hidden / 1024:,.1f} KiB" if hidden >= 1024 else f"{hidden} B"
        page.left_out(
            _("{size} in all").format(size=size), subject.command("--execution", "--expand", view.id), margin
        )


def _title(page: Page, card: Card, grep: Grep | None) -> str:
    name, status = _highlighted(page, one_line(card.name, 200), grep), card.view.status
    if card.command:
        return f"{page.mark(_OUTCOMES[status])} {word(status)}"
    if not card.view.type.startswith(("action.", "subagent.")):
        return name
    if status == "unknown" or not (status or card.view.lacks_result):
        return f"{page.mark('unavailable')} {name}"
    ending = "" if status == "completed" else word(status) if status else _("no result")
    return f"{page.mark(_OUTCOMES.get(status))} {name}  {page.dim(ending)}"


def _rows(page: Page, card: Card, part: Part, margin: int, subject: Subject) -> tuple[list[str], bool]:
    """The rows of a part, and whether any of it is left out."""
    text, grep = part.text, subject.request.grep
    if not text.strip():
        return [page.dim(_("(empty)"))], False
    if subject.request.expand:
        lines = (
            (_indented(text) if part.is_json and page.is_terminal else text).removesuffix("\n").split("\n")
        )
        return [row for line in lines for row in page.rows(line, margin)], False
    # A command that fails says why at its end.
    tail = card.view.status == "failed" and part.name in ("stdout", "stderr")
    shown, dots = preview(text, grep=grep, tail=tail), page.style.ellipsis
    lines = [f"{dots} {shown.lines[0]}", *shown.lines[1:]] if shown.starts_late else shown.lines
    rows = [row for line in lines for row in page.rows(line, margin)]
    is_cut = shown.is_cut
    # JSON is all on one line, which would fill a screen once wrapped.
    if (part.is_json or card.view.type == "context.injected") and len(rows) > LINES:
        room = page.width - margin - cells(dots)
        rows, is_cut = [*rows[: LINES - 1], clip(rows[LINES - 1], room, "") + dots], True
    return [_highlighted(page, row, grep) for row in rows], is_cut


def _indented(text: str) -> str:
    """JSON of some length laid out on several lines."""
    try:
        value = json.loads(text)
        # Only where nothing but white space changes: not 1e3, say, or a repeated key.
        is_faithful = json.dumps(value, ensure_ascii=False) == text or json.dumps(value) == text
        return json.dumps(value, ensure_ascii=False, indent=2) if is_faithful and len(text) > 80 else text
    except (ValueError, RecursionError):
        return text


def _highlighted(page: Page, row: str, grep: Grep | None) -> str:
    if not (grep and page.style.colour):
        return row
    pieces, at = [], 0
    for start, end in grep.spans(row):
        pieces += [row[at:start], page.style.paint("bold", page.style.paint("failed", row[start:end]))]
        at = end
    return "".join([*pieces, row[at:]])
