"""`show --diff`: the exact patch for a pipe, and a readable one for a page."""

import io
import itertools
import sys
from collections.abc import Iterable, Iterator

from proveout._cli.show.activity import add_files
from proveout._cli.show.page import Page
from proveout._cli.show.subject import Subject
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, ngettext

_MOST_LINES_AMONG_MANY = 30
_HUNK_ROLES = {"+": "passed", "-": "failed", "@": "active", "\\": "dim"}


def why_no_diff(subject: Subject) -> str:
    """Empty if the attempt has a whole diff."""
    locator, diff = subject.attempt.locator, subject.evidence.diff
    if diff.unavailable:
        reason = one_line(diff.unavailable).rstrip(".")
        return _("{locator} has no diff: {reason}.").format(locator=locator, reason=reason)
    if subject.evidence.HasField("diff"):
        return ""
    message = _("{locator} has no diff: it had no sandbox, or it ended before its changes were recorded.")
    return message.format(locator=locator)


def write_patch(subject: Subject) -> None:
    if digest := subject.evidence.diff.patch_sha256:
        for piece in subject.results.blob(digest):
            sys.stdout.buffer.write(piece)
    else:
        message = _("The agent changed no file in {locator}.")
        if subject.evidence.diff.files:
            message = _("The agent changed only permissions that a patch cannot hold in {locator}.")
        print(message.format(locator=subject.attempt.locator), file=sys.stderr)


def add_diff(page: Page, subject: Subject) -> None:
    """Indented, so that nothing takes a page that was made safe or cut for a patch."""
    diff = subject.evidence.diff
    if reason := why_no_diff(subject):
        page.heading(_("Files"))
        page.say(reason, 2)
        return
    add_files(page, diff)
    if not diff.patch_sha256:
        return
    lines = _readable(io.BytesIO(subject.blob(diff.patch_sha256)))
    page.gap()
    for role, line in itertools.islice(lines, _MOST_LINES_AMONG_MANY if subject.is_one_of_many else None):
        rows = page.rows(line[: page.width] if subject.is_one_of_many else line, 3)
        for position, row in enumerate(rows):
            page.add_whole(" " * (3 if position else 2) + (page.style.paint(role, row) if role else row))
    if hidden := sum(1 for _line in lines):
        text = ngettext("{count} more line", "{count} more lines", hidden)
        page.left_out(text.format(count=f"{hidden:,}"), subject.command("--diff"))


def _readable(lines: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """Each line that a person needs, with its colour."""
    part = "header"
    for raw in lines:
        line = raw.removesuffix(b"\n").decode("utf-8", "backslashreplace")
        # A page drops a carriage return at the end of a line, but here it may be the whole change.
        line = line.replace("\r", "\\x0d")
        if line.startswith("diff --git "):
            part = "header"
        elif part == "header" and line.startswith("@@"):
            part = "hunks"
        elif part == "header" and line == "GIT binary patch":
            part = "binary"
            yield "dim", _("Binary content is left out here. Piped, the patch holds it.")
        if part == "header" and not line.startswith("index "):
            yield "bold", line
        elif part == "hunks":
            yield _HUNK_ROLES.get(line[:1], ""), line
