"""An eval's source, with what happened in an attempt marked on its lines."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from proveout_protos.model_pb2 import Attempt, Check, Error, Evidence, Turn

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


class Marks(NamedTuple):
    checks: list[Check]
    turns: list[Turn]
    errors: list[Error]


class Line(NamedTuple):
    number: int
    # (style, text)
    pieces: list[tuple[str, str]]
    marks: Marks | None


def annotate(attempt: Attempt, evidence: Evidence, texts: Mapping[str, str]) -> dict[str, list[Line]]:
    """By path: the lines to show. Where numbers jump, lines were left out."""
    marks: dict[str, dict[int, Marks]] = defaultdict(lambda: defaultdict(lambda: Marks([], [], [])))
    for check in evidence.checks:
        marks[check.source.file][check.source.line].checks.append(check)
    for turn in evidence.turns:
        marks[turn.source.file][turn.source.line].turns.append(turn)
    if attempt.HasField("error"):
        marks[attempt.error.source.file][attempt.error.source.line].errors.append(attempt.error)
    return {path: list(_lines(text, marks[path])) for path, text in sorted(texts.items())}


def _lines(text: str, marks: Mapping[int, Marks]) -> Iterator[Line]:
    lines = _coloured(text)
    near = {number + step for number in marks for step in range(-_CONTEXT, _CONTEXT + 1)}
    for number, pieces in enumerate(lines, 1):
        if number in near or (
            number <= _LONGEST_WHOLE_FILE and (len(lines) <= _LONGEST_WHOLE_FILE or not near)
        ):
            yield Line(number, pieces, marks.get(number))


@functools.lru_cache(16)
def _coloured(text: str) -> list[list[tuple[str, str]]]:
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
