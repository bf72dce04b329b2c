"""What an attempt's page shows: the views of evidence/, laid out for the templates and cut to size."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from proveout_common.results.steps import events_of
from proveout_common.rpc.faults import Fault
from proveout_protos import views_pb2 as views
from proveout_protos.model_pb2 import Attempt, Diff, Event, Evidence, FileChange
from proveout_runner.evidence.views import views_of
from proveout_runner.store.blobs import Blobs
from proveout_runner.viewer.charts import Axis, linear_axis

# A page stays quick to open. The whole patch is a link away.
_VIEWS = views.ViewRequest(
    transcript=True, source=True, timeline=True, patch=True, most_lines_of_a_file=1500, most_lines=6000
)
_MOST_FILES = 300

_STYLES = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Function, "name"),
    (Name.Decorator, "name"),
)
# Of a longer file, only the lines near a mark are shown.
_LONGEST_WHOLE_FILE = 80
_CONTEXT = 10
_LONGEST_COLOURED_TEXT = 200_000


class Piece(NamedTuple):
    """A card of a turn, with the event that it shows and that event's result, which may be empty."""

    card: views.Card
    event: Event
    result: Event


class SourceLine(NamedTuple):
    number: int
    # (style, text)
    pieces: list[tuple[str, str]]
    mark: views.Mark | None


class ChangedFile(NamedTuple):
    change: FileChange
    patch: views.FilePatch


class Waterfall(NamedTuple):
    entries: list[views.TimelineEntry]
    axis: Axis


def attempt_values(blobs: Blobs, attempt: Attempt, evidence: Evidence) -> dict[str, object]:
    """The values of attempt.html. A blob that is lost costs the page only the part that needs it."""
    problems = []

    def read(digest: str) -> bytes:
        try:
            return blobs.get(digest)
        except Fault as fault:
            problems.append(fault.error)
            return b""

    found = views_of(attempt, evidence, _VIEWS, read)
    commands = [card for card in found.transcript.cards if card.kind == views.CARD_KIND_COMMAND]
    return {
        "attempt": attempt,
        "evidence": evidence,
        "turns": pieces_by_turn(found.transcript, evidence),
        "commands": sorted(commands, key=lambda card: card.position),
        "sources": {file.path: list(_source_lines(file)) for file in found.source.files if file.text},
        "files": _changed_files(found.patch, evidence.diff),
        "has_patch": bool(found.patch.files),
        # Commands have a section of their own.
        "phases": _waterfall(entry for entry in found.timeline.phases if not entry.HasField("command")),
        "spans": _waterfall(found.timeline.spans),
        "problems": problems,
    }


def pieces_by_turn(transcript: views.Transcript, evidence: Evidence) -> list[list[Piece]]:
    """Each turn's messages, calls and other events. Its data and its commands are shown elsewhere."""
    turns: list[list[Piece]] = [[] for _ in evidence.turns]
    for card in transcript.cards:
        if card.kind not in (views.CARD_KIND_COMMAND, views.CARD_KIND_DATA):
            turns[card.turn].append(Piece(card, *events_of(card, evidence)))
    return turns


def _source_lines(file: views.MarkedFile) -> Iterator[SourceLine]:
    """The lines to show. Where their numbers jump, lines were left out."""
    lines, marks = _coloured(file.text), {mark.line: mark for mark in file.marks}
    near = {number + step for number in marks for step in range(-_CONTEXT, _CONTEXT + 1)}
    shows_the_start = len(lines) <= _LONGEST_WHOLE_FILE or not near
    for number, pieces in enumerate(lines, 1):
        if number in near or (shows_the_start and number <= _LONGEST_WHOLE_FILE):
            yield SourceLine(number, pieces, marks.get(number))


@functools.lru_cache(16)
def _coloured(text: str) -> list[list[tuple[str, str]]]:
    """Each line of Python as (style, text) pieces."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
    if len(text) > _LONGEST_COLOURED_TEXT:
        return [[("", line)] for line in text.split("\n")]
    lines: list[list[tuple[str, str]]] = [[]]
    for _, token, piece in PythonLexer().get_tokens_unprocessed(text + "\n"):
        style = next((style for kind, style in _STYLES if kind in token.split()), "")
        first, *rest = piece.split("\n")
        lines[-1].append((style, first))
        lines += ([(style, line)] for line in rest)
    return lines[:-1]


def _changed_files(patch: views.Patch, diff: Diff) -> list[ChangedFile]:
    """The first changed files, each with its part of the patch. One that became a symlink has two, joined."""
    files = [ChangedFile(change, views.FilePatch()) for change in diff.files[:_MOST_FILES]]
    for part in patch.files:
        if part.HasField("change") and part.change < len(files):
            whole = files[part.change].patch
            if whole.lines:
                notes = part.header.split("\n")[1:]
                whole.lines.extend(
                    views.PatchLine(kind=views.PATCH_LINE_KIND_NOTE, text=note) for note in notes
                )
            whole.lines.extend(part.lines)
            whole.is_binary |= part.is_binary
            whole.added += part.added
            whole.removed += part.removed
            whole.lines_left_out += part.lines_left_out
    return files


def _waterfall(entries: Iterable[views.TimelineEntry]) -> Waterfall:
    shown = list(entries)
    # Durations are written in whole milliseconds at the least.
    return Waterfall(shown, linear_axis(max([0.005, *(entry.start + entry.duration for entry in shown)])))
