"""A git patch as numbered lines, file by file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proveout_protos.model_pb2 import Diff, FileChange
from proveout_runner.evidence.patch import additions

# A page stays quick to open. The whole patch is a link away.
_MOST_FILES = 300
_MOST_LINES_OF_A_FILE = 1500
_MOST_LINES = 6000
_LONGEST_LINE = 2000

_HEADER = re.compile(rb"^diff --git .*\n", re.MULTILINE)
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")


class Line(NamedTuple):
    # hunk, added, removed, same or note.
    kind: str
    old: int | None
    new: int | None
    text: str


class FileDiff(NamedTuple):
    change: FileChange
    binary: bool
    added: int
    removed: int
    lines: list[Line]
    left_out: int


def file_diffs(diff: Diff, patch: bytes) -> list[FileDiff]:
    bodies: dict[bytes, bytes] = {}
    for (path, _), body in zip(additions(patch), _HEADER.split(patch)[1:], strict=True):
        # A file that becomes a symlink has two sections.
        bodies[path] = bodies.get(path, b"") + body
    files, room = [], _MOST_LINES
    for change in diff.files[:_MOST_FILES]:
        body = bodies.get(change.raw_path or change.path.encode(), b"")
        files.append(_file_diff(change, body, min(room, _MOST_LINES_OF_A_FILE)))
        room -= len(files[-1].lines)
    return files


def _file_diff(change: FileChange, body: bytes, room: int) -> FileDiff:
    header, found, hunks = (b"\n" + body).partition(b"\n@@ ")
    hunks = (found + hunks).removesuffix(b"\n")
    shown = hunks.split(b"\n", room + 1)[1 : room + 1]
    return FileDiff(
        change,
        binary=b"\nGIT binary patch" in header or b"\nBinary files " in header,
        added=hunks.count(b"\n+") - hunks.count(b"\n--- /dev/null\n+++ "),
        removed=hunks.count(b"\n-") - hunks.count(b"\n--- /dev/null\n+++ "),
        lines=list(_numbered(shown)),
        left_out=hunks.count(b"\n") - len(shown),
    )


def _numbered(lines: list[bytes]) -> Iterator[Line]:
    old = new = 0
    in_hunk = True
    for raw in lines:
        text = raw[:_LONGEST_LINE].decode("utf-8", "replace") + ("…" if len(raw) > _LONGEST_LINE else "")
        if hunk := _HUNK.match(text):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield Line("hunk", None, None, text)
        elif not in_hunk or text[:1] not in "+- ":
            in_hunk = text.startswith("\\")
            yield Line("note", None, None, text)
        else:
            is_old, is_new = not text.startswith("+"), not text.startswith("-")
            kind = "same" if is_old and is_new else "removed" if is_old else "added"
            yield Line(kind, old if is_old else None, new if is_new else None, text[1:].removesuffix("\r"))
            old, new = old + is_old, new + is_new
