"""What a git patch adds to each file."""

import codecs
import re
from collections.abc import Iterator

_HEADER = re.compile(rb"diff --git (?<![^\n]diff --git )(.*)\n")
_BINARY = re.compile(rb"^(?:GIT binary patch|Binary files .* differ)$", re.MULTILINE)
_ADDED_RUN = re.compile(rb"(?:^\+.*\n?)++", re.MULTILINE)


def additions(patch: bytes) -> Iterator[tuple[bytes, list[bytes] | None]]:
    """Each file's path with its runs of added lines, or with None if it is binary."""
    parts = _HEADER.split(patch)
    for names, body in zip(parts[1::2], parts[2::2], strict=True):
        hunks = body.find(b"\n@@ ")
        if hunks < 0:
            yield _path(names), None if _BINARY.search(body) else []
        else:
            yield _path(names), [run[1:].replace(b"\n+", b"\n") for run in _ADDED_RUN.findall(body, hunks)]


def _path(names: bytes) -> bytes:
    """The ledger records no renames, so a header names one path twice."""
    name = names[len(names) // 2 + 1 :]
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return name.removeprefix(b"b/")
