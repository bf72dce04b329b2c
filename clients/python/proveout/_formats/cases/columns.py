"""Explains a column that a case does not have, by those that it has."""

import linecache
import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from proveout_common.text.i18n import N_

_MOST_SHOWN = 30


def with_columns(problem: str, wanted: object, row: Mapping[str, Any]) -> str:
    import difflib

    shown = [repr(column)[:80] for column in row]
    listed = ", ".join(shown[:_MOST_SHOWN] + ["..."] * (len(shown) > _MOST_SHOWN)) or "[]"
    found = N_("The case's columns are {columns}.").format(columns=listed)
    if near := difflib.get_close_matches(str(wanted).lower(), list(map(str, row)), n=1):
        return f"{problem} {found} Did you mean {near[0]!r}?"
    advice = N_("For a table with no header, give load_cases the names in columns=[...].")
    return f"{problem} {found} {advice}"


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
            return with_columns(f"{headline}.", error.args[0], row)
    return headline
