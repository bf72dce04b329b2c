"""CSV and TSV, as spreadsheets and people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout._formats.cases.tables import read_table
from proveout._project.arguments import DeclarationError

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
    "CRLF between rows": written(),
    "CR between rows": written(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "CRLF converted twice": written(lineterminator="\r\r\n"),
    "no final newline": CLEAN.rstrip(),
    "UTF-16": CLEAN.encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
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
        ("a,b\n1,é\n".encode() + "2,é\n".encode("cp1252"), 3, "not UTF-8"),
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


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *[
            ("cp1250", "Łódź"),
            ("cp1252", "déjà"),
            ("cp1254", "Ağrı"),
            ("cp1257", "Rīga"),
            ("mac-roman", "Köln"),
        ],
        *[("gbk", "天气"), ("shift-jis", "東京"), ("utf-16-le", "Lima"), ("utf-16-be", "Lima")],
    ],
)
@pytest.mark.parametrize(
    ("name", "form"), [("a.csv", "a\n%s\n"), ("a.jsonl", '{"a": "%s"}'), ("a.yaml", "- a: %s")]
)
def test_an_encoding_is_named_and_never_guessed(load, refusal, encoding, word, name, form):
    data = (form % word).encode(encoding)
    assert "encoding=" in refusal(name, data)
    assert load(name, data, encoding=encoding) == [{"a": word}]


@pytest.mark.parametrize("saved_as", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_comes_before_the_named_encoding(load, saved_as):
    assert load("a.csv", "a\nŁódź\n".encode(saved_as), encoding="cp1250") == [{"a": "Łódź"}]


@pytest.mark.parametrize("between_rows", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("in_a_cell", ["\n", "\r\n", "\r"])
def test_a_line_break_in_a_cell_is_kept_as_it_is(load, between_rows, in_a_cell):
    text = between_rows.join(["a,b", f'1,"GET /{in_a_cell}Host: x"', ""])
    assert load("a.csv", text) == [{"a": "1", "b": f"GET /{in_a_cell}Host: x"}]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (",q,a\n0,Who?,x\n", [{"Unnamed: 0": "0", "q": "Who?", "a": "x"}]),
        (",Unnamed: 0,q\n0,5,Who?\n", [{"Unnamed: 0.1": "0", "Unnamed: 0": "5", "q": "Who?"}]),
        ('"","q"\n"1","Who?"\n', [{"Unnamed: 0": "1", "q": "Who?"}]),
        ("\t\tq\nx\t0\tWho?\n", [{"Unnamed: 0": "x", "Unnamed: 1": "0", "q": "Who?"}]),
        (",my q\nx,Who\ny,How\n", [{"Unnamed: 0": "x", "my q": "Who"}, {"Unnamed: 0": "y", "my q": "How"}]),
        (",q,a\n,Who?,x\n", [{"q": "Who?", "a": "x"}]),
    ],
)
def test_an_index_with_no_name_is_read(load, content, rows):
    assert load("a.csv", content) == rows


@pytest.mark.parametrize(
    "form",
    [{}, {"delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}, {"lineterminator": ",\n"}],
)
def test_columns_read_a_table_with_no_header_whole(load, form):
    assert load("a.csv", written(**form).partition("\n")[2], columns=list(ROWS[0])) == ROWS


def test_with_columns_no_first_row_is_taken_for_a_title(load):
    rows = load("a.csv", "Say hello,\nSay,hi\nWave,bye\n", columns=["q", "a"])
    assert [row["q"] for row in rows] == ["Say hello", "Say", "Wave"]
    assert load("a.csv", "x;y\nz;w\n", columns=["code"]) == [{"code": "x;y"}, {"code": "z;w"}]


@pytest.mark.parametrize(
    ("name", "content", "options", "cause"),
    [
        ("a.csv", "1,2\n3\n", {"columns": ["q", "a"]}, "a.csv:2: This row has 1 cells, but columns= names 2"),
        ("a.csv", "1,2,3\n", {"columns": ["q", "a"]}, "a.csv:1: This row has 3 cells"),
        ("a.csv", "q,a\n1,2\n", {"columns": ["q", "a"]}, "a.csv:1: This row is a header"),
        ("a.jsonl", "{}", {"columns": ["q"]}, "Only CSV and TSV"),
        *[("a.csv", "1,2\n", {"columns": bad}, "columns must be") for bad in ([], ["q", "q"], {"q", "a"}, 2)],
        *[("a.csv", "a\n1\n", {"encoding": bad}, "encoding must be") for bad in ("ansi 1", "hex", "", 8)],
    ],
)
def test_options_that_do_not_fit_are_refused(load, name, content, options, cause):
    with pytest.raises((ValueError, DeclarationError), match=cause):
        load(name, content, **options)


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


CELLS = st.text(st.sampled_from('ab ,;|\t"\n\r\u2028\x85é0'), max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(cells, delimiter):
    rows = [{"id": str(n), "one": one, "two": two} for n, (one, two) in enumerate(cells)]
    assert [row for _, row in read_table(written(rows, delimiter=delimiter), ",", None)] == rows
