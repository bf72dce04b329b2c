"""`show --diff`: the exact patch for a pipe, and a readable one for a terminal."""

import io
import sys
from collections.abc import Iterable, Iterator

from proveout._cli.show.results import Results
from proveout._feedback.style import Style
from proveout._feedback.terminal import Descriptor
from proveout._text import one_line, plain
from proveout_protos.model_pb2 import Attempt, Evidence

_HUNK_ROLES = {"+": "passed", "-": "failed", "@": "active", "\\": "dim"}


def write_patch(attempt: Attempt, evidence: Evidence, results: Results, out: Descriptor) -> int:
    diff = evidence.diff
    if not evidence.HasField("diff") or diff.unavailable:
        reason = diff.unavailable or "it had no sandbox, or it ended before its changes were recorded"
        print(f"error: {attempt.locator} has no diff: {one_line(reason).rstrip('.')}.", file=sys.stderr)
        return 1
    if not diff.patch_sha256:
        print(f"The agent changed no file in {attempt.locator}.", file=sys.stderr)
        return 0
    pieces = results.blob(diff.patch_sha256)
    if out.is_terminal:
        for line in _readable(io.BytesIO(b"".join(pieces)), out.style):
            out.write(line + "\n")
    else:
        for piece in pieces:
            sys.stdout.buffer.write(piece)
    return 0


def _readable(lines: Iterable[bytes], style: Style) -> Iterator[str]:
    part = "header"
    for raw in lines:
        line = plain(raw.removesuffix(b"\n").decode("utf-8", "backslashreplace"))
        if line.startswith("diff --git "):
            part = "header"
        elif part == "header" and line.startswith("@@"):
            part = "hunks"
        elif part == "header" and line == "GIT binary patch":
            part = "binary"
            yield style.paint("dim", "Binary content is left out here. Piped, the patch holds it.")
        if part == "header":
            yield style.paint("bold", line)
        elif part == "hunks":
            role = _HUNK_ROLES.get(line[:1])
            yield style.paint(role, line) if role else line
