"""Reads a file of labels: what the judge should have said of stored attempts."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from proveout._formats.cases.loading import read_rows
from proveout._formats.cases.rows import NO_CASES, CasesError
from proveout._sdk.wire import wire_text
from proveout_common.matching.previews import preview
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.runner_pb2 import Label

_WORDS = {
    **dict.fromkeys(("pass", "passed", "yes", "y", "true", "1", "1.0", "通过", "是"), True),
    **dict.fromkeys(("fail", "failed", "no", "n", "false", "0", "0.0", "失败", "不通过", "否"), False),
}
_NONE_YET = N_("{file} has no labels yet. Write pass or fail as the label of each row.")


def read_labels(
    path: str | os.PathLike[str], check: str = "", encoding: str | None = None
) -> tuple[list[Label], int]:
    """The labels in a file, and how many of its rows have none yet.

    With `check`, only the rows for that check are read, and those that name none.
    """
    name = os.fspath(path)
    if not os.path.exists(name):
        message = N_("There is no file {file}. `proveout calibrate FILE --sample N` writes one to fill in.")
        raise Fault("bad-labels", message.format(file=name))
    try:
        found = read_rows(Path(name).absolute(), name, "--encoding cp1252", encoding)
    except CasesError as error:
        if error.problem == NO_CASES:
            raise Fault("no-labels", _NONE_YET.format(file=name)) from None
        raise Fault("bad-labels", str(error)) from None
    rows = [(line, _columns(row)) for line, row in found]
    for column in ("locator", "label"):
        if not any(column in row for _, row in rows):
            message = N_("{file} has no column called {column}. Its columns are: {columns}.")
            columns = ", ".join(list(rows[0][1])[:12])
            raise Fault("bad-labels", message.format(file=name, column=column, columns=columns))
    rows = [(line, row) for line, row in rows if not check or _text(row, "check") in ("", check)]
    labels = [_label(row, wire_text(f"{name}:{line}"), check) for line, row in rows if _text(row, "label")]
    if not labels:
        message = _NONE_YET if rows else N_("{file} has no row for the check {check}.")
        raise Fault("no-labels", message.format(file=name, check=check))
    return labels, len(rows) - len(labels)


def _columns(row: Mapping[str, object]) -> dict[str, object]:
    return {str(column).strip().casefold(): value for column, value in row.items()}


def _label(row: Mapping[str, object], origin: str, check: str) -> Label:
    word, locator = _text(row, "label"), _text(row, "locator")
    passed = _WORDS.get(unicodedata.normalize("NFKC", word).casefold().rstrip(".。"))
    if passed is None:
        message = N_("{origin}: The label {label} is neither pass nor fail. Leave it empty to skip the row.")
        raise Fault("bad-labels", message.format(origin=origin, label=preview(word)))
    if not locator:
        raise Fault("bad-labels", N_("{origin}: This row has a label, but no locator.").format(origin=origin))
    check = _text(row, "check") or wire_text(check)
    return Label(locator=locator, passed=passed, check=check, origin=origin)


def _text(row: Mapping[str, object], column: str) -> str:
    """A cell as text, less the apostrophe that keeps a spreadsheet from taking "@1k2m9qrs" for a formula."""
    value = row.get(column)
    return "" if value is None else wire_text(str(value)).strip().removeprefix("'")
