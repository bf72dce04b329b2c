"""`show --source`: the eval's code as it was when it ran, with what happened on each line."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from proveout._cli.output.wording import check_name
from proveout._cli.show.activity import command_ending
from proveout._cli.show.attempt import error_name
from proveout._cli.show.cards import has_failed
from proveout._cli.show.checks import add_explanation, check_notes, check_urgency, checks_tally
from proveout._cli.show.page import Page
from proveout._cli.show.subject import Subject
from proveout._cli.show.words import turn_name, word
from proveout._json.attempts import outcome_name, status_name
from proveout_common.text.display import one_line, seconds
from proveout_common.text.i18n import _, ngettext
from proveout_common.text.relaying import relayed
from proveout_protos.model_pb2 import Attempt, Check, Command, Error, Evidence, Turn

# A file this short is shown whole.
_SHORT_FILE = 40
_MOST_LINES = 300
_MOST_LINES_AMONG_MANY = 30
_AROUND_A_MARK = 2
_MOST_OF_A_KIND = 4


@dataclass
class Marks:
    """What happened on one line. A loop can put many there."""

    checks: list[Check] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    # By position in the attempt.
    commands: dict[int, Command] = field(default_factory=dict)
    error: Error | None = None


def marks_of(attempt: Attempt, evidence: Evidence) -> dict[str, dict[int, Marks]]:
    """By file and line."""
    files: defaultdict[str, dict[int, Marks]] = defaultdict(dict)

    def at(thing: Check | Turn | Command | Error) -> Marks:
        return files[thing.source.file].setdefault(thing.source.line, Marks())

    for check in evidence.checks:
        at(check).checks.append(check)
    for turn in evidence.turns:
        at(turn).turns.append(turn)
    for position, command in enumerate(evidence.commands):
        if command.source.file and not command.HasField("turn"):
            at(command).commands[position] = command
    if attempt.HasField("error"):
        at(attempt.error).error = attempt.error
    return {path: files[path] for path in [*sorted(evidence.sources), *sorted(files)]}


def source_text(subject: Subject, path: str) -> str | None:
    digest = subject.evidence.sources.get(path)
    return subject.blob(digest).decode("utf-8", "replace") if digest else None


def add_source(page: Page, subject: Subject) -> None:
    page.heading(_("Source"), checks_tally(subject.evidence.checks))
    if not subject.evidence.sources:
        page.say(_("No source was stored with this attempt."), 2)
    for path, marks in marks_of(subject.attempt, subject.evidence).items():
        text = source_text(subject, path)
        note = "" if text is not None else _("not stored") if path else _("on no line of the project")
        page.gap()
        page.add(f"{page.name(path, page.width - 14)}  {page.dim(note)}".lstrip())
        lines = text.removesuffix("\n").split("\n") if text is not None else []
        _add_listing(page, lines, marks, subject)
        for number in sorted(marks.keys() - range(1, len(lines) + 1))[:_MOST_LINES_AMONG_MANY]:
            if number:
                page.add(f"{_sign(page, marks[number])} {page.dim(f'{number:>3}')}")
            _add_marks(page, marks[number], 8)


def _add_listing(page: Page, lines: list[str], marks: dict[int, Marks], subject: Subject) -> None:
    tree = _parsed("\n".join(lines))
    own = _own_lines(tree, marks, subject.attempt.eval.split("/")) or set(range(1, len(lines) + 1))
    most = _MOST_LINES_AMONG_MANY if subject.is_one_of_many else _MOST_LINES
    shown = set(range(1, len(lines) + 1)) if len(lines) <= _SHORT_FILE and not subject.is_one_of_many else own
    if len(shown) > most:
        urgent = sorted(marks, key=lambda number: (_urgency(marks[number]), number))[: most // 5]
        shown = {at + step for at in urgent for step in range(-_AROUND_A_MARK, _AROUND_A_MARK + 1)}
        shown = shown or set(sorted(own)[:most])
    ends = _statement_ends(tree)
    digits, due, last = max(len(str(len(lines))), 3), list[int](), 0
    for number in sorted(shown.intersection(range(1, len(lines) + 1))):
        _add_fold(page, lines, last, number, digits)
        sign = _sign(page, marks[number]) if number in marks else " "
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
                _add_marks(page, marks[marked], indent)
            due = []
        last = number
    _add_fold(page, lines, last, len(lines) + 1, digits)


def _add_fold(page: Page, lines: list[str], after: int, before: int, digits: int) -> None:
    if any(line.strip() for line in lines[after : before - 1]):
        count = before - after - 1
        page.left_out(
            ngettext("{count} line", "{count} lines", count).format(count=f"{count:,}"), (), digits + 1
        )


def _add_marks(page: Page, marks: Marks, indent: int) -> None:
    margin, arrow = " " * indent, page.style.paint("active", page.drawn("→"))
    turns = marks.turns if len(marks.turns) <= _MOST_OF_A_KIND else [*marks.turns[:2], *marks.turns[-2:]]
    for position, turn in enumerate(turns):
        if position == 2 and len(turns) < len(marks.turns):
            page.left_out(_("{count} more").format(count=f"{len(marks.turns) - len(turns):,}"), (), indent)
        status = status_name(turn)
        facts = [
            seconds(turn.duration),
            "" if status == "completed" else word(status),
            one_line(turn.reply.text),
        ]
        name = page.style.paint("active", turn_name(turn.index))
        page.add(f"{margin}{arrow} {name}  {page.dim('  '.join(filter(None, facts)))}")
    commands = sorted(marks.commands, key=lambda at: not has_failed(marks.commands[at]))[:_MOST_OF_A_KIND]
    for position in sorted(commands):
        command = marks.commands[position]
        facts = [seconds(command.duration), command_ending(command)]
        name = page.style.paint("active", f"$ cmd{position}")
        page.add(f"{margin}{name}  {page.dim('  '.join(filter(None, facts)))}")
    checks = sorted(marks.checks, key=check_urgency)[:_MOST_OF_A_KIND]
    for check in sorted(checks, key=lambda check: check.index):
        outcome = outcome_name(check)
        name = page.dim(check_name(check)) if outcome == "passed" else check_name(check)
        page.sided(f"{margin}{page.mark(outcome)} {name}", check_notes(check))
        add_explanation(page, check, indent=indent + 2)
    if hidden := len(marks.checks) + len(marks.commands) - len(checks) - len(commands):
        page.left_out(_("{count} more").format(count=f"{hidden:,}"), (), indent)
    if marks.error:
        page.add(f"{margin}{page.mark('errored')} {error_name(marks.error)}")
        page.field("", relayed(marks.error.message), indent=indent + 2, most=6)


def _urgency(marks: Marks) -> int:
    return -1 if marks.error else min(map(check_urgency, marks.checks), default=4)


def _sign(page: Page, marks: Marks) -> str:
    if marks.error:
        return page.mark("errored")
    if marks.checks:
        return page.mark(outcome_name(min(marks.checks, key=check_urgency)))
    return page.style.paint("active", page.drawn("→") if marks.turns else "$")


def _parsed(text: str) -> ast.Module:
    """Empty for what is not Python: a worker may be written in any language."""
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
