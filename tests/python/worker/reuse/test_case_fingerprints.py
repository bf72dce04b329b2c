"""A dataset counts row by row."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from proveout._worker.reuse.fingerprints import RowDigests

FILE = "evals/a.py"
DATA = '{"id": "x", "q": "first"}\n{"id": "y", "q": "second"}\n'
EVAL = '\n@evaluation(cases=ROWS, key="id")\nasync def e(t, case): await t.send(case["q"])\n'

WAYS_TO_READ = {
    "load_cases": "ROWS = load_cases('d.jsonl')",
    "filtered": "ALL = load_cases('d.jsonl')\nROWS = [row for row in ALL if row['q']]",
    "a comprehension": "import json\nROWS = [json.loads(line) for line in open('d.jsonl')]",
    "a loop": "import json\nROWS = []\nwith open('d.jsonl') as f:\n"
    "    for line in f:\n        row = json.loads(line)\n        row['n'] = 1\n        ROWS.append(row)",
    "a generator": "import json\ndef rows():\n    yield from map(json.loads, open('d.jsonl'))\nROWS = rows()",
    "checked and shuffled": "import random\nROWS = load_cases('d.jsonl')\n"
    "assert ROWS\nprint(len(ROWS))\nrandom.shuffle(ROWS)",
    "amended": "ROWS = load_cases('d.jsonl')\nfor row in ROWS:\n    row['n'] = 1",
    "a thread": "from concurrent.futures import ThreadPoolExecutor\n"
    "with ThreadPoolExecutor() as pool:\n    ROWS = pool.submit(load_cases, 'd.jsonl').result()",
    "a cache": "import functools\n@functools.cache\ndef rows(): return load_cases('d.jsonl')\nROWS = rows()",
    "a helper": "from evals._data import ROWS",
}


@pytest.mark.parametrize("way", WAYS_TO_READ)
def test_editing_one_row_changes_that_row_alone(checkout, way):
    helper = "from proveout import load_cases\nROWS = load_cases('d.jsonl')\n"
    checkout.write({FILE: WAYS_TO_READ[way] + EVAL, "d.jsonl": DATA, "evals/_data.py": helper})
    assert checkout.changed_by("a/e/x", ("d.jsonl", "second", "2nd")) == set()
    assert checkout.changed_by("a/e/y", ("d.jsonl", "2nd", "next")) == {"case"}
    with checkout.worker() as worker:
        assert worker.tracker.begin("", "a/e").drain() == {}


@pytest.mark.parametrize(
    "source",
    [
        'ROWS = [{"id": "x", "q": "first"}, {"id": "y", "q": "second"}]' + EVAL,
        EVAL.replace("ROWS", '[dict(id="x", q="first"), dict(id="y", q="second")]'),
        "import dataclasses\n@dataclasses.dataclass\nclass Q: text: str\n"
        'ROWS = [{"id": "x", "q": Q("first")}, {"id": "y", "q": Q("second")}]'
        + EVAL.replace('case["q"]', "Q"),
    ],
)
def test_inline_rows_count_one_by_one(checkout, source):
    checkout.write({FILE: source})
    assert checkout.changed_by("a/e/x", (FILE, "second", "2nd")) == set()
    assert checkout.changed_by("a/e/x", (FILE, "first", "1st")) == {"case"}


def test_rows_in_a_helper_that_the_function_uses_too_count_one_by_one(checkout):
    checkout.write(
        {
            FILE: "from evals._data import ROWS, ask" + EVAL.replace("t.send", "ask"),
            "evals/_data.py": 'ROWS = [{"id": "x"}, {"id": "y", "q": "second"}]\ndef ask(q): ...\n',
        }
    )
    assert checkout.changed_by("a/e/x", ("evals/_data.py", "second", "2nd")) == set()


def test_a_filter_changes_no_row_that_it_keeps(checkout):
    checkout.write({FILE: EVAL.replace("ROWS", "load_cases('d.jsonl')[:1]"), "d.jsonl": DATA})
    assert checkout.changed_by("a/e/x", (FILE, "[:1]", "[:2]")) == set()


def test_a_dataset_that_the_function_uses_too_counts_whole(checkout):
    checkout.write({FILE: WAYS_TO_READ["a loop"] + EVAL.replace('case["q"]', "str(ROWS)"), "d.jsonl": DATA})
    assert checkout.changed_by("a/e/x", ("d.jsonl", "second", "2nd")) == {"file d.jsonl"}


def test_a_cached_dataset_that_the_function_asks_for_again_counts_whole(checkout):
    source = WAYS_TO_READ["a cache"] + '\n@evaluation(cases=ROWS, key="id")\ndef e(t, case): rows()\n'
    with checkout.write({FILE: source, "d.jsonl": DATA}).worker() as worker:
        assert worker.attempt("a/e", {}).keys() == {"d.jsonl"}


@dataclasses.dataclass
class Point:
    x: object


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Plain:
    def __init__(self, value):
        self.value = value


def values():
    return [
        *(None, "", 0, False, 0.0, -0.0, 1, True, 1.0, "1", 2**53, 2**53 + 1, float("nan"), "\ud800"),
        *(b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, ["list", 1], [[1]], {"a", "b", "c"}, {"a", "b"}),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, decimal.Decimal("1"), fractions.Fraction(1, 3)),
        *(datetime.date(2024, 1, 1), "2024-01-01", datetime.datetime(2024, 1, 1), datetime.timedelta(1)),
        *(Path("a"), Path("b"), "a", re.compile("a"), re.compile("a", re.I), Colour.RED, Colour.BLUE),
        *(Point(1), Point(2), Point({"x", "y"}), Plain(1), Plain({"x", "y"})),
    ]


def digests():
    return RowDigests("/project").of([{"value": value} for value in values()])


def test_different_values_have_different_digests():
    assert len(set(digests())) == len(values())


def test_digests_are_the_same_in_another_process():
    script = f"import runpy; print(*runpy.run_path({__file__!r})['digests']())"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.decode().split() == digests()


def test_digests_are_the_same_in_every_version_of_python():
    assert hashlib.sha256(" ".join(digests()).encode()).hexdigest()[:16] == "6ab09e11b605120e"


def test_a_path_in_the_project_moves_with_it():
    here, there = (RowDigests(root).of([{"path": Path(root, "a.txt")}]) for root in ("/here", "/there"))
    assert here == there


def test_the_order_of_columns_does_not_count():
    first, second = RowDigests("/").of([{"a": 1, "b": 2}, {"b": 2, "a": 1}])
    assert first == second


def test_a_value_that_cannot_be_compared_always_counts_as_changed():
    first, second = RowDigests("/").of([{"value": (n for n in range(1))}] * 2)
    assert first != second


def test_a_row_that_holds_itself_has_a_digest():
    rows = [{"n": 1}, {"n": 1}, {"n": 2}]
    for row in rows:
        row["self"] = row
    first, same, other = RowDigests("/").of(rows)
    assert first == same != other
