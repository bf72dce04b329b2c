"""A sample of attempts as a file to fill in."""

import csv
import json
import os
from collections.abc import Callable, Iterable

from proveout._cli.output.files import destination, safe_cell
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import _
from proveout_protos.runner_pb2 import SampleAttemptsResponse


def write_sample(name: str, draw: Callable[[], Iterable[SampleAttemptsResponse]], check: str) -> int:
    """Returns how many attempts it wrote."""
    suffix = os.path.splitext(name)[1].lower()
    if suffix not in (".csv", ".jsonl"):
        raise Fault("usage", _("The name of a sample must end in .csv or .jsonl."))
    if os.path.lexists(name):
        message = _("{file} exists, and may hold labels. Name a new file, or leave out --sample to read it.")
        raise Fault("file-exists", message.format(file=name))
    rows = [_row(drawn, check) for drawn in draw()]
    with destination(name, is_csv=suffix == ".csv") as out:
        if suffix == ".jsonl":
            out.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            csv.writer(out).writerows([list(rows[0]), *(map(safe_cell, row.values()) for row in rows)])
    return len(rows)


def _row(drawn: SampleAttemptsResponse, check: str) -> dict[str, str]:
    """The experiment is left out, so that it cannot sway whoever labels."""
    queries = drawn.queries
    return {
        "locator": drawn.locator,
        "label": "",
        **({"check": check} if check else {}),
        "eval": drawn.eval,
        "criteria": "\n".join(f"{query.kind}: {one}" for query in queries for one in query.criteria),
        "task": _once(query.task for query in queries),
        "text": _once(query.text for query in queries),
    }


def _once(texts: Iterable[str]) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))
