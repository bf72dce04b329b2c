"""JSON, JSON Lines and YAML."""

import pytest

ROWS = [{"id": 1, "q": "a\u2028b\x85c"}, {"id": "1", "q": "é"}]
ONE, TWO = '{"id": 1, "q": "a\u2028b\x85c"}', '{"id": "1", "q": "é"}'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f"\n{ONE}\n\n  \n{TWO}"),
        ("a.jsonl", f"\ufeff{ONE}\r\n\ufeff{TWO}\r\n"),
        ("a.ndjson", f"{ONE}\n{TWO}\n".encode("utf-16")),
        ("a.jsonl", f"[{ONE}, {TWO}]"),
        ("a.json", f"[\n{ONE},\n{TWO}\n]\n"),
        ("a.json", f"{ONE}\n{TWO}\n"),
        ("a.JSON", f'{{"version": [2], "cases" : [{ONE}, {TWO}]}}'),
        ("a.yaml", '- id: 1\n  q: "a\\Lb\\Nc"\n- {id: "1", q: é}\n'),
        ("a.yml", 'id: 1\nq: "a\\Lb\\Nc"\n---\nid: "1"\nq: é\n---\n'),
        ("a.yaml", 'base: &b {id: 1, q: é}\ncases:\n- {<<: *b, q: "a\\Lb\\Nc"}\n- {<<: *b, id: "1"}\n'),
    ],
)
def test_each_layout_gives_the_same_cases(load, name, content):
    assert load(name, content) == ROWS


@pytest.mark.parametrize(
    "text",
    ["no", "yes", "off", "2024-01-01", "007", "1e3", "1.10", "0x1f", "1_000", "12:30", "+1", ".nan", "-0"],
)
def test_a_yaml_value_that_would_not_be_written_back_the_same_stays_as_typed(load, text):
    assert load("a.yaml", f"- {text}: {text}\n") == [{text: text}]


def test_plain_yaml_values_have_their_types(load):
    (row,) = load("a.yaml", "- 1: [7, -2.5, 1.0e-05, true, null, '7', !!float 1e3, !!str true]\n  empty:\n")
    assert repr(row) == repr({"1": [7, -2.5, 1e-05, True, None, "7", 1000.0, "true"], "empty": None})


BOMB = "- a: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"  k{n}: &a{n + 1} [{', '.join([f'*a{n}'] * 8)}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("a.jsonl", f'{ONE}\n\n{{"id": 2,\n{TWO}\n', 3, "never ends"),
        ("a.jsonl", f'{ONE}\n{{"id": 2', 2, "not valid JSON"),
        ("a.jsonl", f"{ONE}\n{{'id': 2}}\n", 2, "column 2"),
        ("a.jsonl", f"{ONE}\n[1]\n", 2, "must be a mapping"),
        ("a.jsonl", f'{ONE}\n{{"a": {{"b": 1, "b": 2}}}}\n', 2, "'b' twice"),
        ("a.jsonl", f'{{"a": {"9" * 5000}}}', 1, "too many digits"),
        ("a.jsonl", '{"a": ' + "[" * 200 + "]" * 200 + "}", 1, "nested"),
        ("a.json", "[" * 1_000_000, 1, "nested"),
        ("a.json", f'[\n{ONE},\n{{"id":\n oops}}]', 4, "not valid JSON"),
        ("a.json", f"[\n{ONE}\n{TWO}]", 3, "comma"),
        ("a.json", f"[\n{ONE},\n", 3, "not valid JSON"),
        ("a.json", f'{{"cases": [{ONE}], "data": [{TWO}]}}', 1, "one mapping"),
        ("a.json", '{"id": 1, "messages": [{"role": "user"}]}', 1, "one mapping"),
        ("a.yaml", "- a: 1\n- a: 1\n  a: 2\n", 3, "'a' twice"),
        ("a.yaml", "- a: 1\n- text\n", 2, "must be a mapping"),
        ("a.yaml", "- a: 1\n- a: b: c\n", 2, "not valid YAML"),
        ("a.yaml", "- a: 1\n- a: \x1b\n", 2, "control character"),
        ("a.yaml", "- a: {{name}}\n", 1, "quote it"),
        ("a.yaml", "- a: !!python/name:os.getcwd\n", 1, "tag"),
        ("a.yaml", "- &row\n  a: *row\n", 2, "anchor"),
        ("a.yaml", "[" * 150 + "]" * 150, 1, "nested"),
        ("a.yaml", "- " * 100_000, 1, "nested"),
        ("a.yaml", BOMB, 8, "Aliases expand"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(refusal, name, content, line, cause):
    message = refusal(name, content)
    assert message.startswith(f"{name}:{line}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.jsonl", '{"a": 1}\n// Next\n{"a": 2}\n', "no comments"),
        ("a.jsonl", '{"a": 1}\n{"a": 2, }\n', "no comma before"),
        ("a.json", '[\n{"a": “b”}]', "curly quotes"),
        ("a.json", '[\n{"a":\xa01}]', "no-break"),
        ("a.json", '[\n{"a": "b:\xa0c, “d”" 1}]', "not valid JSON"),
        ("a.yaml", "- id:\xa0q1\n  q: a\n", "no-break"),
    ],
)
def test_a_common_slip_is_named(refusal, name, text, words):
    assert words in refusal(name, text)


def test_of_merged_mappings_the_first_wins(load):
    assert load("a.yaml", "- <<: [{a: 1}, {a: 2, b: 2, c: 2}]\n  c: 3\n") == [{"a": 1, "b": 2, "c": 3}]
