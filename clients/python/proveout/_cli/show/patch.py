"""`show --diff`: the exact patch for a pipe, and a readable one for a page."""

import itertools
import sys
from collections.abc import Iterable, Iterator

from proveout._cli.show.attempt import add_files
from proveout._cli.show.page import Page
from proveout._cli.show.results import Subject
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext
from proveout_protos import views_pb2 as views

PATCH_LINES_AMONG_MANY = 30
# By kind of line: its colour, and the sign before it.
_LINES = {
    views.PATCH_LINE_KIND_HUNK: ("active", ""),
    views.PATCH_LINE_KIND_SAME: ("", " "),
    views.PATCH_LINE_KIND_ADDED: ("passed", "+"),
    views.PATCH_LINE_KIND_REMOVED: ("failed", "-"),
    views.PATCH_LINE_KIND_NOTE: ("dim", ""),
}


def why_no_diff(subject: Subject) -> str:
    """Why the attempt has no whole diff. Empty if it has one."""
    locator, diff = subject.attempt.locator, subject.evidence.diff
    if diff.unavailable:
        reason = one_line(diff.unavailable).rstrip(".")
        return _("{locator} has no diff: {reason}.").format(locator=locator, reason=reason)
    if subject.evidence.HasField("diff"):
        return ""
    message = _("{locator} has no diff: it had no sandbox, or it ended before its changes were recorded.")
    return message.format(locator=locator)


def exact_patch(subject: Subject) -> Iterable[bytes]:
    digest = subject.evidence.diff.patch_sha256
    return subject.results.blob(digest) if digest else ()


def write_patch(subject: Subject) -> None:
    if subject.evidence.diff.patch_sha256:
        sys.stdout.buffer.writelines(exact_patch(subject))
    else:
        message = _("The agent changed no file in {locator}.")
        if subject.evidence.diff.files:
            message = _("The agent changed only permissions that a patch cannot hold in {locator}.")
        print(message.format(locator=subject.attempt.locator), file=sys.stderr)


def add_diff(page: Page, subject: Subject) -> None:
    """Shows the changed files and the patch. That is indented, so that nobody takes it for the exact one."""
    diff = subject.evidence.diff
    if reason := why_no_diff(subject):
        page.heading(_("Files"))
        page.say(reason, 2)
        return
    add_files(page, diff)
    if not diff.patch_sha256:
        return
    lines = _painted_lines(subject.views.patch)
    page.gap()
    for role, line in itertools.islice(lines, PATCH_LINES_AMONG_MANY if subject.is_one_of_many else None):
        # A page drops a carriage return at the end of a line, but here it may be the whole change.
        line = line.replace("\r", "\\x0d")
        rows = page.rows(line[: page.width] if subject.is_one_of_many else line, 3)
        for position, row in enumerate(rows):
            page.add_whole(" " * (3 if position else 2) + (page.style.paint(role, row) if role else row))
    if hidden := sum(1 for _line in lines) + sum(file.lines_left_out for file in subject.views.patch.files):
        text = ngettext("{count} more line", "{count} more lines", hidden)
        page.left_out(text.format(count=f"{hidden:,}"), subject.command("--diff"))


def _painted_lines(patch: views.Patch) -> Iterator[tuple[str, str]]:
    """Each line's colour and text."""
    for file in patch.files:
        yield from (("bold", line) for line in file.header.split("\n"))
        if file.has_binary_content:
            yield "dim", _("Binary content is left out here. Piped, the patch holds it.")
        for line in file.lines:
            role, sign = _LINES[line.kind]
            yield role, sign + line.text
