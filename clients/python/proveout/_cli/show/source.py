"""`show --source`: the eval's code as it was when it ran, with what happened on each line."""

import ast
import warnings
from collections.abc import Container

from proveout._cli.output.wording import check_name, error_name
from proveout._cli.show.attempt import add_explanation, check_notes, checks_tally, command_ending
from proveout._cli.show.page import Page, turn_name, word
from proveout._cli.show.results import Subject
from proveout._json.attempts import outcome_name, status_name
from proveout_common.matching.findings import Urgency, check_urgency
from proveout_common.text.display import one_line, seconds
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.templates import translated_message
from proveout_protos.views_pb2 import Mark

# A file this short is shown whole.
_SHORT_FILE = 40
_MOST_LINES = 300
_MOST_LINES_AMONG_MANY = 30
_AROUND_A_MARK = 2
_MOST_OF_A_KIND = 4


def add_source(page: Page, subject: Subject) -> None:
    page.heading(_("Source"), checks_tally(subject.evidence.checks))
    if not subject.evidence.sources:
        page.say(_("No source was stored with this attempt."), 2)
    for file in subject.views.source.files:
        path, is_stored, marks = file.path, file.HasField("text"), {mark.line: mark for mark in file.marks}
        note = "" if is_stored else _("not stored") if path else _("on no line of the project")
        page.gap()
        page.add(f"{page.name(path, page.width - 14)}  {page.dim(note)}".lstrip())
        lines = file.text.removesuffix("\n").split("\n") if is_stored else []
        _add_listing(page, lines, marks, subject)
        for number in sorted(marks.keys() - range(1, len(lines) + 1))[:_MOST_LINES_AMONG_MANY]:
            if number:
                page.add(f"{_sign(page, marks[number], subject)} {page.dim(f'{number:>3}')}")
            _add_marks(page, marks[number], subject, 8)


def _add_listing(page: Page, lines: list[str], marks: dict[int, Mark], subject: Subject) -> None:
    tree = _parsed("\n".join(lines))
    own = _own_lines(tree, marks, subject.attempt.eval.split("/")) or set(range(1, len(lines) + 1))
    most = _MOST_LINES_AMONG_MANY if subject.is_one_of_many else _MOST_LINES
    shown = set(range(1, len(lines) + 1)) if len(lines) <= _SHORT_FILE and not subject.is_one_of_many else own
    if len(shown) > most:
        urgent = sorted(marks, key=lambda number: (_urgency(marks[number], subject), number))[: most // 5]
        shown = {at + step for at in urgent for step in range(-_AROUND_A_MARK, _AROUND_A_MARK + 1)}
        shown = shown or set(sorted(own)[:most])
    ends = _statement_ends(tree)
    digits, due, last = max(len(str(len(lines))), 3), list[int](), 0
    for number in sorted(shown.intersection(range(1, len(lines) + 1))):
        _add_fold(page, lines, last, number, digits)
        sign = _sign(page, marks[number], subject) if number in marks else " "
        for position, row in enumerate(page.rows(lines[number - 1], digits + 5)):
            gutter = page.dim(f"{'' if position else number:>{digits}} {page.drawn('│')}")
            page.add_whole(
                f"{' ' if position else sign} {gutter} {row if number in own else page.dim(row)}".rstrip()
            )
        due += [number] if number in marks else []
        if due and (ends.get(number, number) == number or number + 1 not in shown):
            code = lines[due[0] - 1].expandtabs(4)
            indent = digits + 5 + min(len(code) - len(code.lstrip()), page.width // 12)
            for marked in due:
                _add_marks(page, marks[marked], subject, indent)
            due = []
        last = number
    _add_fold(page, lines, last, len(lines) + 1, digits)


def _add_fold(page: Page, lines: list[str], after: int, before: int, digits: int) -> None:
    """Says how many lines are left out between two that are shown."""
    if any(line.strip() for line in lines[after : before - 1]):
        count = before - after - 1
        page.left_out(
            ngettext("{count} line", "{count} lines", count).format(count=f"{count:,}"), (), digits + 1
        )


def _add_marks(page: Page, mark: Mark, subject: Subject, indent: int) -> None:
    """Shows what happened on a line, under it: the most telling few of each kind."""
    evidence, cards = subject.evidence, subject.command_cards
    margin, arrow = " " * indent, page.style.paint("active", page.drawn("→"))
    turns = list(mark.turns) if len(mark.turns) <= _MOST_OF_A_KIND else [*mark.turns[:2], *mark.turns[-2:]]
    for position, turn in enumerate(evidence.turns[at] for at in turns):
        if position == 2:
            page.more(len(mark.turns) - len(turns), indent=indent)
        status = status_name(turn)
        facts = [
            seconds(turn.duration),
            "" if status == "completed" else word(status),
            one_line(turn.reply.text),
        ]
        name = page.style.paint("active", turn_name(turn.index))
        page.add(f"{margin}{arrow} {name}  {page.dim('  '.join(filter(None, facts)))}")
    commands = sorted(mark.commands, key=lambda at: cards[at].status != "failed")[:_MOST_OF_A_KIND]
    for position in sorted(commands):
        command = evidence.commands[position]
        facts = [seconds(command.duration), command_ending(command)]
        name = page.style.paint("active", f"$ {cards[position].id}")
        page.add(f"{margin}{name}  {page.dim('  '.join(filter(None, facts)))}")
    checks = sorted((evidence.checks[at] for at in mark.checks), key=check_urgency)[:_MOST_OF_A_KIND]
    for check in sorted(checks, key=lambda check: check.index):
        outcome = outcome_name(check)
        name = page.dim(check_name(check)) if outcome == "passed" else check_name(check)
        page.sided(f"{margin}{page.mark(outcome)} {name}", check_notes(check))
        add_explanation(page, check, indent=indent + 2)
    page.more(len(mark.checks) + len(mark.commands) - len(checks) - len(commands), indent=indent)
    if mark.error:
        error = subject.attempt.error
        page.add(f"{margin}{page.mark('errored')} {error_name(error)}")
        page.field("", translated_message(error), indent=indent + 2, most=6)


def _urgency(mark: Mark, subject: Subject) -> int:
    """Orders lines: the error's first, then by their checks, then those with none."""
    if mark.error:
        return -1
    return check_urgency(subject.evidence.checks[mark.worst_check]) if mark.checks else len(Urgency)


def _sign(page: Page, mark: Mark, subject: Subject) -> str:
    if mark.error:
        return page.mark("errored")
    if mark.checks:
        return page.mark(outcome_name(subject.evidence.checks[mark.worst_check]))
    return page.style.paint("active", page.drawn("→") if mark.turns else "$")


def _parsed(text: str) -> ast.Module:
    """The syntax tree of a source file. Empty if it is not Python: a worker may be in any language."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _own_lines(tree: ast.Module, marked: Container[int], names: Container[str]) -> set[int]:
    """The lines of the definitions in which something happened, or else of the eval's function."""
    spans = {
        node: range(
            min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]),
            (node.end_lineno or 0) + 1,
        )
        for node in tree.body
    }
    chosen = [lines for lines in spans.values() if any(number in marked for number in lines)]
    chosen = chosen or [lines for node, lines in spans.items() if getattr(node, "name", None) in names]
    return {number for lines in chosen for number in lines}


def _statement_ends(tree: ast.Module) -> dict[int, int]:
    """For each line of a simple statement, its last line, so that notes do not split it."""
    return {
        number: node.end_lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt)
        and node.end_lineno
        and not hasattr(node, "body")
        and not hasattr(node, "cases")
        for number in range(node.lineno, node.end_lineno + 1)
    }
