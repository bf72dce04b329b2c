"""`load_cases`. The first byte chooses the format."""

import csv
import gzip
import io
import json
from typing import Any

from fuzz.inputs import saved
from proveout import load_cases
from proveout._formats.cases.rows import CasesError

PARSERS = [
    "proveout._project.text",
    *(f"proveout._formats.cases.{name}" for name in ("loading", "rows", "json_rows", "tables", "yaml_rows")),
]
_SUFFIXES = ("jsonl", "json", "csv", "tsv", "yaml")


def seeds() -> list[bytes]:
    texts = [
        ("jsonl", '{"id": 1, "q": "é"}\n{"id": 2, "q": [1.5, {"a": null}]}\n'),
        ("json", '[{"id": 1},\n {"id": 2}]'),
        ("json", '{"name": "x", "cases": [{"id": 1}]}'),
        ("csv", 'sep=;\nMy cases\n\nid;q;\n1;"a;\n""b""";\n2;c;\n'),
        ("csv", "id,q,n\r\n1,a,2\r\n2,b,3\r\nx,c,5\r\n"),
        ("tsv", 'id\tq\n1\t"a\n2\tb\n'),
        ("yaml", "base: &b {x: 1}\ncases:\n- <<: [*b]\n  q: |\n    text\n- {n: !!float 1.10, l: [no, ~]}\n"),
        ("yaml", "%YAML 1.1\n---\nid: 1\n---\n? id\n: !!binary AQI=\n...\n"),
    ]
    return [
        bytes([_SUFFIXES.index(suffix)]) + data
        for suffix, text in texts
        for data in (text.encode(), text.encode("utf-16"), gzip.compress(text.encode(), mtime=0))
    ]


def check(data: bytes) -> None:
    suffix = _SUFFIXES[sum(data[:1]) % len(_SUFFIXES)]
    try:
        rows = load_cases(saved(f"cases.{suffix}", data[1:]))
    except CasesError as error:
        assert error.file and error.problem and error.line >= 0
        return
    assert rows and all(isinstance(name, str) for row in rows for name in row)
    if suffix in ("json", "jsonl"):
        written = json.dumps(rows)
        assert json.dumps(load_cases(saved("again.json", written.encode()))) == written
    elif suffix != "yaml":
        assert all(row.keys() == rows[0].keys() for row in rows)
        _check_cells_survive(rows)


def _check_cells_survive(rows: list[dict[str, Any]]) -> None:
    """As the csv module writes them, under a plain header, with a column that makes each row a case."""
    table = [[f"case{number}", *row.values()] for number, row in enumerate(rows)]
    text = io.StringIO()
    header = [f"column{number}" for number in range(len(table[0]))]
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows([header, *table])
    again = load_cases(saved("again.csv", text.getvalue().encode()))
    assert [list(row.values()) for row in again] == table
