"""What the readers of every format share, and how a row is traced to its file when a message needs that."""

import linecache
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from proveout._project.arguments import nearest
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.truncation import start_of

_MOST_SHOWN = 30


LARGEST_FILE = 256 * 2**20
MOST_CASES = 1_000_000
DEEPEST = 100

TOO_DEEP = N_("Values are nested more than {limit} deep, which is the limit.").format(limit=DEEPEST)
NO_CASES = N_("The file holds no cases.")

_LIST_NAMES = ("cases", "data", "rows", "examples", "tests", "items", "records")

# A row, after the line that it starts on.
Numbered: TypeAlias = tuple[int, Any]

# Only while a project loads: rows that an attempt loads must not be kept alive.
_loaded: list[tuple[str, list[Numbered]]] | None = None


class CasesError(ValueError):
    """A dataset that cannot be read. Line 0 means the whole file."""

    def __init__(self, problem: str, line: int = 0, file: str = "") -> None:
        super().__init__(problem)
        self.problem, self.line, self.file = problem, line, file

    def __str__(self) -> str:
        return (f"{self.file}:{self.line}: " if self.line else f"{self.file}: ") + self.problem


def list_name(document: dict[str, Any], line: int) -> str:
    """Which key of a mapping at the top of a file holds the cases."""
    names = [
        name
        for name, value in document.items()
        if isinstance(value, list)
        and all(isinstance(row, dict) for row in value)
        and (len(document) == 1 or name in _LIST_NAMES)
    ]
    if len(names) != 1:
        raise CasesError(
            N_(
                'The file holds one mapping. Make it a list of cases, or put that list under the key "cases".'
            ),
            line,
        )
    return names[0]


@contextmanager
def remembering() -> Iterator[None]:
    """Keeps the file and line of each row that is loaded in the block. The rows stay plain dicts."""
    global _loaded
    _loaded = []
    try:
        yield
    finally:
        _loaded = None


def remember(file: str, rows: list[Numbered]) -> None:
    if _loaded is not None:
        _loaded.append((file, rows))


def origin(row: object) -> tuple[str, int] | None:
    """The file and line of a remembered row. It searches every row, so it is for error messages only."""
    for file, rows in _loaded or ():
        for line, loaded in rows:
            if loaded is row:
                return file, line
    return None


def with_columns(problem: str, wanted: object, row: Mapping[str, Any]) -> str:
    """Adds to the problem of a missing column those that the case has, and the nearest of them."""
    shown = [start_of(repr(column), 80) for column in row]
    listed = ", ".join(shown[:_MOST_SHOWN] + ["..."] * (len(shown) > _MOST_SHOWN)) or "[]"
    found = N_("The case's columns are {columns}.").format(columns=listed)
    advice = N_("For a table with no header, give load_cases the names in columns=[...].")
    return sentences(problem, found, nearest(str(wanted).lower(), map(str, row)) or advice)


def explained(headline: str, error: BaseException | None, is_case: Callable[[object], object]) -> str:
    """An error's headline, with the columns if it is a KeyError from an expression that names a case."""
    if not (isinstance(error, KeyError) and error.args and error.__traceback__):
        return headline
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    place = traceback.extract_tb(error.__traceback__)[-1]
    last = place.end_lineno or 0
    lines = linecache.getlines(place.filename)[(place.lineno or 1) - 1 : last]
    source = "".join(lines).encode()
    expression = source[place.colno : place.end_colno if len(lines) == 1 else None].decode(errors="replace")
    for name in re.findall(r"\w+", expression):
        row = frame.f_locals.get(name)
        if isinstance(row, Mapping) and error.args[0] not in list(row) and is_case(row):
            return with_columns(headline + ".", error.args[0], row)
    return headline
