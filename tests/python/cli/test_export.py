import csv
import datetime
import io
import json
import stat

import pytest

from tests.support.reading import ReadProject

KEY = "sk-live-0123456789abcdefghij"
FORMULAS = ["=cmd()", "+1+1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1", "\r=1"]
ODD = 'a\0b\x1b[31m\ud800]]>,"天气"\nnext'


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Two runs of `x`, the second forced, and one of `=y`."""
    project = ReadProject(tmp_path_factory.mktemp("stored"))
    project.write(
        "evals/e.py",
        f"""
        import os

        from proveout import evaluation


        @evaluation(cases=[{{"text": text}} for text in {[*FORMULAS, ODD]!a}])
        async def skips(t, case):
            t.skip(case["text"])


        @evaluation
        async def scores(t):
            await t.send("hello")
            t.score("=a,b", 0.25)
            t.succeeded()


        @evaluation
        async def leaks(t):
            raise RuntimeError((await t.send(os.environ["MY_API_KEY"])).text)
        """,
    )
    experiment = """
        from proveout import Experiment, Reply, Usage

        experiment = Experiment(agent=lambda text, ctx: Reply(text, cost=0.5, usage=Usage(input=7)))
        """
    project.write("experiments/x.py", experiment)
    project.write("experiments/=y.py", experiment)
    project.env["MY_API_KEY"] = KEY
    project.first = project.run()
    project.run("x", "--force")
    yield project
    project.close()


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_csv_has_numbers_as_numbers_and_unknown_as_empty(stored):
    (row,) = rows_of(stored.cli("export", "e/scores", "--exp", "x").stdout)

    assert (row["verdict"], row["cost"], row["usage.input"], row["scores.=a,b"]) == (
        "passed",
        "0.5",
        "7",
        "0.25",
    )
    assert (row["usage.output"], row["judge_cost"], row["error.code"], row["reused"]) == ("", "", "", "false")
    assert datetime.datetime.fromisoformat(row["started_at"]).tzinfo == datetime.UTC


def test_no_csv_cell_is_a_formula_an_escape_code_or_a_key(stored, tmp_path):
    done = stored.cli("export", "--out", tmp_path / "new/all.csv", env={"LC_ALL": "C", "PYTHONUTF8": "0"})

    text = (tmp_path / "new/all.csv").read_bytes().decode("utf-8-sig")
    rows = rows_of(text)
    assert (done.code, done.stdout, len(rows), "22 attempts" in done.stderr) == (0, "", 22, True)
    assert not any(
        cell.lstrip().startswith(tuple("=+-@＝")) for row in rows for cell in (*row, *row.values())
    )
    reasons = {row["skip_reason"] for row in rows}
    assert {"'=cmd()", "'-2+3", 'a\\x00b\\x1b[31m\ufffd]]>,"天气"\nnext'} <= reasons
    assert {row["experiment"] for row in rows} == {"x", "'=y"}
    assert (KEY in text, "[masked]" in text) == (False, True)


def test_a_csv_file_has_the_mark_that_excel_needs_and_other_output_has_none(stored, tmp_path):
    for name, words in (("a.csv", ()), ("b.txt", ("--format", "csv")), ("c.jsonl", ())):
        stored.cli("export", "--out", tmp_path / name, *words)
        assert (tmp_path / name).read_bytes().startswith(b"\xef\xbb\xbfexperiment,") == (name != "c.jsonl")
    assert stored.cli("export").stdout.startswith("experiment,")


def test_json_lines_are_the_lines_of_the_run(stored):
    run = stored.first.result["run"]
    exported = stored.cli("export", "--format", "jsonl", "--run", run).lines
    assert sorted(exported, key=str) == sorted(stored.first.attempts, key=str)


def test_history_has_the_attempts_that_were_replaced(stored):
    assert len(rows_of(stored.cli("export", "--history", "--exp", "x").stdout)) == 22


def test_evidence_is_what_show_gives_and_is_masked(stored, tmp_path):
    attempt = next(line for line in stored.first.attempts if line["eval"] == "e/leaks")
    stored.cli("export", attempt["locator"], "--evidence", "--out", tmp_path / "one.jsonl")

    exported = json.loads((tmp_path / "one.jsonl").read_text())
    assert exported == stored.show(attempt)
    assert exported["turns"][0]["text"] == "[masked]"


def test_a_file_is_replaced_whole_or_not_at_all(stored, tmp_path):
    out = tmp_path / "out.jsonl"
    out.write_text("earlier")
    out.chmod(0o600)

    refused = stored.cli("export", "e/scores", "e/missing", "--out", out)
    assert (refused.code, "e/missing" in refused.stderr) == (2, True)
    assert (out.read_text(), list(tmp_path.iterdir())) == ("earlier", [out])

    stored.cli("export", "e/scores", "--out", out)
    assert [json.loads(line)["eval"] for line in out.read_text().splitlines()] == ["e/scores"] * 2
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("words", "code", "advice"),
    [
        ("--evidence --format csv", 2, "--format jsonl"),
        ("@abc --history", 2, "one attempt"),
        ("--run nothing", 2, "proveout runs"),
        ("--results elsewhere", 2, "no results yet"),
        ("--out evals", 1, "evals cannot be written"),
    ],
)
def test_refusals(stored, words, code, advice):
    done = stored.cli("export", *words.split())
    assert (done.code, done.stdout, advice in done.stderr) == (code, "", True), done
