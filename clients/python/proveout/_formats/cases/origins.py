"""Remembers the file and line of each loaded row, beside the row, which stays a plain dict."""

from collections.abc import Iterator
from contextlib import contextmanager

from proveout._formats.cases.rows import Numbered

# Only while a project loads: rows that an attempt loads must not be kept alive.
_loaded: list[tuple[str, list[Numbered]]] | None = None


@contextmanager
def remembering() -> Iterator[None]:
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
    """Searches every row, so it is for error messages only."""
    for file, rows in _loaded or ():
        for line, loaded in rows:
            if loaded is row:
                return file, line
    return None
