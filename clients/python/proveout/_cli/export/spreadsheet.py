"""Attempts as CSV that is safe to open in a spreadsheet."""

import csv
import datetime
import json
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from proveout._cli.output.files import safe_cell
from proveout._json.values import Line

# Each column, and the way to its value in an attempt line. A column for each score follows.
_COLUMNS: Mapping[str, tuple[str, ...]] = {
    **{
        name: (name,)
        for name in (
            *("experiment", "eval", "attempt", "locator", "verdict", "score", "duration"),
            *("cost", "cost_is_partial", "judge_cost"),
        )
    },
    **{
        f"usage.{name}": ("usage", name)
        for name in ("input", "cache_read", "cache_write", "output", "reasoning")
    },
    **{f"failed_check.{name}": ("failed_check", name) for name in ("name", "expected", "seen")},
    **{f"error.{name}": ("error", name) for name in ("code", "owner", "phase", "message")},
    **{name: (name,) for name in ("skip_reason", "model", "agent_version", "run", "reused", "started_at")},
    **{name: (name,) for name in ("regraded_from", "original_cost")},
}


def write_csv(lines: Iterable[Line], out: TextIO) -> None:
    """The header needs the name of every score, so the rows wait in a temporary file."""
    names: set[str] = set()
    with tempfile.TemporaryFile("w+", encoding="ascii") as spool:
        for line in lines:
            names.update(line["scores"])
            spool.write(json.dumps([_row(line), line["scores"]]) + "\n")
        spool.seek(0)
        writer, columns = csv.writer(out), sorted(names)
        writer.writerow([*_COLUMNS, *(safe_cell(f"scores.{name}") for name in columns)])
        writer.writerows([*row, *map(scores.get, columns)] for row, scores in map(json.loads, spool))


def _row(line: Line) -> list[object]:
    started = datetime.datetime.fromtimestamp(line["started_at"], datetime.UTC)
    line = line | {"started_at": started.isoformat(timespec="milliseconds").replace("+00:00", "Z")}
    return [safe_cell(_value(line, path)) for path in _COLUMNS.values()]


def _value(found: Any, path: tuple[str, ...]) -> object:
    for key in path:
        found = found and found[key]
    return found
