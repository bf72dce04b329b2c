"""Finding, unpacking and limiting a dataset's file."""

import gzip

import pytest

from proveout import load_cases


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "a\nx"),
        ("a.tsv", "a\nx"),
        ("a.json", '[{"a": "x"}]'),
        ("a.jsonl", '{"a": "x"}'),
        ("a.yml", "- a: x"),
    ],
)
def test_gzip_is_known_by_its_content_and_not_its_name(load, name, text):
    packed = gzip.compress(text.encode())
    assert load(f"{name}.gz", packed) == load(name, packed) == load(f"{name}.gz", text) == [{"a": "x"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "no cases"),
        ("a.csv", "a,b\n", "no cases"),
        ("a.json", "[]", "no cases"),
        ("a.yaml", "# nothing\n", "no cases"),
        ("a.txt", "a", "must end in one of"),
        ("a.csv", b"PK\x03\x04", "workbook"),
        ("a.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        ("a.csv.gz", gzip.compress(b"a\n1\n", mtime=0)[:-6], "cut short"),
        ("a.csv.gz", gzip.compress(b"0" * 2**20, mtime=0) * 10_000, "more than 256 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_holds_no_dataset_is_refused(refusal, name, content, cause):
    assert cause in refusal(name, content)


def test_a_path_starts_at_the_root_wherever_the_process_is(tmp_path, monkeypatch):
    (tmp_path / "evals").mkdir()
    (tmp_path / "cases.csv").write_text("a\n1\n")
    monkeypatch.chdir(tmp_path / "evals")
    assert load_cases("cases.csv") == [{"a": "1"}]
    with pytest.raises(ValueError, match=r"case\.csv: There is no such file.*Did you mean 'cases\.csv'"):
        load_cases("case.csv")


def test_humaneval_is_read(shared_data):
    (file,) = (shared_data / "humaneval").glob("*.jsonl*")
    assert [row["task_id"] for row in load_cases(file)] == [f"HumanEval/{n}" for n in range(164)]
