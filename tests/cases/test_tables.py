"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout._cases.tables import read_table

CLEAN = 'id,question,answer\n007,"Où, déjà?",no\n7,"Two\nlines","Say ""hi"""\n1e3,a;b,\n'
ROWS = [
    {"id": "007", "question": "Où, déjà?", "answer": "no"},
    {"id": "7", "question": "Two\nlines", "answer": 'Say "hi"'},
    {"id": "1e3", "question": "a;b", "answer": ""},
]


def written(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


SAME = {
    "clean": CLEAN,
    "a byte order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CRLF between rows only": written(),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "big-endian UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "bars": written(delimiter="|"),
    "a separator line": "sep=;\n" + written(delimiter=";"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "empty rows": "\n" + CLEAN.replace("\n7,", "\n\n,,\n  \n7,") + ",,\n\n",
    "a title": "Cases for March\n" + CLEAN,
    "a title and an empty line": "Cases\n\n" + CLEAN,
    "a padded title": "Cases for March;;\n;;\n" + written(delimiter=";"),
    "a comment": "# exported\n" + CLEAN,
    "spaces after commas": 'id, question, answer\n007, "Où, déjà?", no\n'
    '7, "Two\nlines", "Say ""hi"""\n1e3, a;b,',
    "empty columns": written(lineterminator=",,\n"),
}


@pytest.mark.parametrize("form", SAME)
def test_each_form_of_a_table_gives_the_same_cases(load, form):
    rows = load("cases.csv", SAME[form])
    assert rows == ROWS
    assert {type(row) for row in rows} == {dict}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ('a,b\n"1\n1",2\n3\n', 4, "has 2 columns, but this row has 1"),
        ("a,b\n1,2\n\n3,4,5\n", 4, "has 2 columns, but this row has 3"),
        ("a;b\n1;2;3\n", 2, "has 2 columns, but this row has 3"),
        ("id\nred,green\nblue,yellow\n", 2, "has 1 column, but this row has 2"),
        ("\na,b, a\n1,2,3\n", 2, "column 'a' twice"),
        ("My cases\na,b\n1,2\n", 2, "title above the header"),
        ("Exported,today,\na,b,c\n1,2,3\n", 2, "is a title"),
        ('a,b\n1,"never closed\n2,3\n', 2, "closing quote"),
        ('a,b\n1,"one" two\n', 2, "closing quote"),
        ("a,b\n1,2\na,b\n3,4\n", 3, "repeats the header"),
        ("a,b,c\nx,y,1\nz,w,2\nTotal,,3\n", 4, "totals"),
        ("a,b,c\n,,(kg)\nx,y,1\n", 2, "units"),
        ("a,b;c\n1,2;3\n", 1, "delimiter="),
        ("a,b\n1,é\n".encode() + "2,é\n".encode("cp1252"), 3, "mixes UTF-8"),
        ("a,b\n1,привет\n".encode("cp1251"), 2, "encoding="),
        ("```csv\na,b\n1,2\n```\n", 1, "code fence"),
    ],
)
def test_a_broken_or_ambiguous_table_is_refused_with_its_line_and_cause(refusal, content, line, cause):
    message = refusal("cases.csv", content)
    assert message.startswith(f"cases.csv:{line}: ")
    assert cause in message


def test_options_settle_what_is_ambiguous(load):
    assert load("a.csv", "a,b;c\n1,2;3\n", delimiter=";") == [{"a,b": "1,2", "c": "3"}]
    assert load("a.csv", "a\nпривет\n".encode("cp1251"), encoding="cp1251") == [{"a": "привет"}]


def test_one_column_is_not_split_at_what_its_cells_hold(load):
    assert load("a.csv", "code\nx;y\nz;w\n") == [{"code": "x;y"}, {"code": "z;w"}]


def test_a_case_that_is_called_total_is_a_case(load):
    assert len(load("a.csv", "id,a,b\nx,1,2\ntotal,3,4\n")) == 2


def test_a_huge_cell_is_read_and_the_csv_module_is_left_as_it_was(load):
    limit = csv.field_size_limit()
    assert load("a.csv", f"a,b\n{'x' * 2**20},1\n") == [{"a": "x" * 2**20, "b": "1"}]
    assert csv.field_size_limit() == limit


def test_quotes_are_text_in_tsv_that_has_no_quoting(load):
    assert load("a.tsv", 'a\tb\n"Hi" she said\t1, 2\n') == [{"a": '"Hi" she said', "b": "1, 2"}]


CELLS = st.text(st.sampled_from('ab ,;|\t"\n\u2028\x85é0'), max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(cells, delimiter):
    rows = [{"id": str(n), "one": one, "two": two} for n, (one, two) in enumerate(cells)]
    assert [row for _, row in read_table(written(rows, delimiter=delimiter), ",", None)] == rows
