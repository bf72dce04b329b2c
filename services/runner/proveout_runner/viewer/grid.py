"""The latest results of each eval in each experiment, filtered and a page at a time."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from proveout_runner.store.database import Database, execute_in, marks
from proveout_runner.store.standings import CELL_COLUMNS, Cell, place_of

_RATE = "1.0 * passed / nullif(passed + failed + errored, 0)"
# Which evals to show, as a condition on their cells. For pages in a folder, viewer.js has the same rules.
_SHOWN = {
    "failing": "max(failed + errored) > 0",
    "errored": "max(errored) > 0",
    "flaky": "max(passed * (failed + errored)) > 0",
    "differing": f"max({_RATE}) > min({_RATE})",
    "unsolved": "max(passed) = 0 AND max(failed + errored) > 0",
}
# A longer text is refused by the database, and is in no id.
_LONGEST_TEXT = 10_000


class Filter(NamedTuple):
    # A part of the eval's id.
    text: str = ""
    show: str = ""
    # Empty means all.
    experiments: Sequence[str] = ()


def read_grid(database: Database, wanted: Filter, limit: int, offset: int) -> dict[str, dict[str, Cell]]:
    """Cells by eval, in the order of ids, and then by experiment."""
    conditions, parameters = ["true"], list[object]()
    if wanted.text:
        conditions.append(r"lower(eval) LIKE lower(?) ESCAPE '\'")
        parameters.append("%" + re.sub(r"[%_\\]", r"\\\g<0>", wanted.text[:_LONGEST_TEXT]) + "%")
    if wanted.experiments:
        conditions.append(f"experiment IN ({marks(wanted.experiments)})")
        parameters += wanted.experiments
    rows = database.execute(
        f"SELECT min(eval) FROM cells WHERE {' AND '.join(conditions)} GROUP BY place "
        f"HAVING {_SHOWN.get(wanted.show, 'true')} ORDER BY place LIMIT ? OFFSET ?",
        (*parameters, limit, offset),
    )
    return read_cells(database, [eval_id for (eval_id,) in rows])


def read_cells(database: Database, evals: Sequence[str]) -> dict[str, dict[str, Cell]]:
    grid: dict[str, dict[str, Cell]] = {eval_id: {} for eval_id in evals}
    query = f"SELECT eval, experiment, {CELL_COLUMNS} FROM cells WHERE place IN"
    for row in execute_in(database, query, (), [place_of(eval_id) for eval_id in evals]):
        grid[row[0]][row[1]] = Cell._make(row[2:])
    return grid
