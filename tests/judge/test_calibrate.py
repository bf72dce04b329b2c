"""`proveout calibrate`, on a judge that errs as scripted."""

import contextlib
import csv
import json
import re
import shutil
import sqlite3

import pytest

from tests.support.judge_server import JudgeServer, verdict
from tests.support.reading import ReadProject
from tests.support.shown import commands_in

EVALS = """
    from proveout import evaluation

    @evaluation(cases=[{"n": n} for n in range(60)], key="n")
    async def ask(t, case):
        await t.send(str(case["n"]))
        t.judge.closed_qa("Is it right?")

    @evaluation
    async def plain(t):
        await t.send("0")
        t.succeeded()
"""
AGENT = """
    from proveout import Experiment

    async def agent(message, ctx):
        return f"=answer-{message}, 是\\nthe end"

    experiment = Experiment(agent=agent)
"""


def number_in(text):
    return int(re.search(r"answer-(\d+)", text)[1])


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Answers 0 to 9 are right. The judge passes 1 to 24: 9 of the 10 right, and 15 of the 50 wrong."""
    project = ReadProject(tmp_path_factory.mktemp("judged"))
    project.write("evals/e.py", EVALS)
    project.write("experiments/bot.py", AGENT)
    with JudgeServer() as server:
        server.script(lambda request: verdict(int(1 <= number_in(request.prompt) <= 24)))
        project.write("proveout.toml", server.toml())
        project.locators = {one["eval"].rpartition("/")[2]: one["locator"] for one in project.run().attempts}
    yield project
    project.close()


def labels_of(project, numbers=range(60)):
    return [(project.locators[str(n)], "pass" if n < 10 else "fail") for n in numbers]


def calibrate(project, rows, *words):
    project.write("some.csv", "".join(",".join(row) + "\n" for row in [("locator", "label"), *rows]))
    return project.cli("calibrate", "some.csv", *words)


def test_a_sample_that_is_filled_in_gives_the_corrected_rate(judged):
    sampled = judged.cli("calibrate", "labels.csv", "--sample", "100")
    assert sampled.stdout.startswith("Wrote 60 attempts to labels.csv.")
    file = judged.root / "labels.csv"
    with file.open(encoding="utf-8-sig", newline="") as source:
        rows = list(csv.DictReader(source))
    assert list(rows[0]) == ["locator", "label", "eval", "criteria", "task", "text"]
    assert all(row["text"].startswith("'=answer") and "Is it right?" in row["criteria"] for row in rows)
    assert "no labels yet" in judged.cli("calibrate", "labels.csv").stderr

    with file.open("w", encoding="utf-16", newline="") as out:
        writer = csv.DictWriter(out, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(
            row | {"label": " Yes." if number_in(row["text"]) < 10 else "\uff26AIL"} for row in rows
        )
    filled = file.read_bytes()
    refused = judged.cli("calibrate", "labels.csv", "--sample", "5")
    assert (refused.code, file.read_bytes()) == (2, filled)

    done = judged.cli("calibrate", "labels.csv", "--json")
    (judge,) = done.lines[0]["judges"]
    (rate,) = judge["experiments"]
    assert (done.code, judge["model"], judge["labels"]) == (0, "judge-model", {"pass": 10, "fail": 50})
    assert (judge["agreement"], judge["sensitivity"], judge["specificity"]) == (44 / 60, 0.9, 0.7)
    assert (judge["false_fails"], len(judge["false_passes"])) == ([judged.locators["0"]], 15)
    assert (rate["observed"], round(rate["corrected"], 3)) == (0.4, 0.167)
    assert rate["corrected_interval"][0] < 1 / 6 < rate["corrected_interval"][1]
    assert (rate["evals"], rate["unscored"]) == (60, 1)


def test_the_text_leads_to_a_mistake_of_the_judge(judged):
    done = calibrate(judged, labels_of(judged))
    assert re.search(r"^ *bot +40% +16.7% ", done.stdout, re.MULTILINE)
    (shown,) = (judged.cli(*words, "--json").lines[0] for words in commands_in(done.stdout))
    assert (shown["eval"], shown["verdict"]) == ("e/ask/10", "passed")


def test_a_seed_picks_the_sample_and_unlabelled_rows_are_counted(judged):
    drawn = []
    for name, seed in (("a.jsonl", "1"), ("b.jsonl", "1"), ("c.jsonl", "2")):
        judged.cli("calibrate", name, "--sample", "5", "--seed", seed, "--check", "closed_qa")
        drawn.append(list(map(json.loads, (judged.root / name).read_text("utf-8").splitlines())))
    assert drawn[0] == drawn[1] != drawn[2]

    drawn[0][0]["label"] = True
    judged.write("a.jsonl", "\n".join(map(json.dumps, drawn[0])))
    done = judged.cli("calibrate", "a.jsonl", "--json")
    (judge,) = done.lines[0]["judges"]
    assert (done.code, done.lines[0]["unlabelled"], judge["check"]) == (1, 4, "closed_qa")
    assert (judge["refusal"]["code"], judge["specificity"]) == ("one-sided-labels", None)
    assert judge["experiments"][0]["corrected"] is None


def test_labels_in_another_encoding_are_read_once_it_is_named(judged):
    rows = [f"{locator},{'通过' if label == 'pass' else '失败'}\n" for locator, label in labels_of(judged)]
    (judged.root / "gbk.csv").write_bytes("".join(["locator,label\n", *rows]).encode("gbk"))
    for words in ((), ("--encoding", "chinese simplified")):
        refused = judged.cli("calibrate", "gbk.csv", *words)
        assert refused.code == 2 and "--encoding" in refused.stderr
    (judge,) = judged.cli("calibrate", "gbk.csv", "--encoding", "gbk", "--json").lines[0]["judges"]
    assert judge["labels"] == {"pass": 10, "fail": 50}


def test_an_attempt_with_lost_evidence_is_unscored_and_takes_no_label(judged, tmp_path):
    store = shutil.copytree(judged.root / ".proveout", tmp_path / "store")
    with contextlib.closing(sqlite3.connect(store / "results.db", isolation_level=None)) as database:
        database.execute("UPDATE attempts SET evidence_blob = ? WHERE eval = 'e/ask/59'", ("0" * 64,))
    done = calibrate(judged, labels_of(judged, range(59)), "--results", str(store), "--json")
    (rate,) = done.lines[0]["judges"][0]["experiments"]
    assert (rate["evals"], rate["unscored"]) == (59, 2)
    refused = calibrate(judged, labels_of(judged), "--results", str(store))
    assert refused.code == 2 and "some.csv:61: The store has lost the evidence" in refused.stderr


def test_a_wrong_row_is_named_by_its_line(judged):
    good = labels_of(judged, [1, 30])
    for row, words, part in [
        ((judged.locators["2"], "maybe"), (), "some.csv:4: The label 'maybe' is neither"),
        (("", "pass"), (), "some.csv:4: This row has a label, but no locator"),
        (("@00000000", "pass"), (), "some.csv:4: The store has no attempt @00000000"),
        (("=1+1", "pass"), (), "some.csv:4: "),
        ((good[0][0], "fail"), (), "has a label already, at some.csv:2"),
        ((judged.locators["plain"], "pass"), (), "has no judge check."),
        (("", ""), ("--check", "rubric"), "no judge check called rubric"),
        (("", ""), ("--exp", "bto"), "no such results for bto"),
    ]:
        done = calibrate(judged, [*good, row], *words)
        assert (done.code, done.stdout) == (2, "") and part in done.stderr, done


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "no labels yet"),
        ("locator,label\n", "no labels yet"),
        ("id,label\n1,pass", "no column called locator"),
    ],
)
def test_a_file_without_labels_is_refused(judged, text, part):
    judged.write("empty.csv", text)
    done = judged.cli("calibrate", "empty.csv")
    assert done.code == 2 and part in done.stderr, done


def test_labels_follow_a_regrade_and_are_flagged_after_a_new_run(project):
    project = ReadProject(project.root)
    evals = EVALS.replace("range(60)", "range(20)")
    project.write("evals/e.py", evals)
    project.write("experiments/bot.py", AGENT)
    with JudgeServer() as server:
        server.script(
            lambda asked: verdict(int(number_in(asked.prompt) < (10 if "Truly" in asked.prompt else 13)))
        )
        project.write("proveout.toml", server.toml())
        project.locators = {one["eval"].rpartition("/")[2]: one["locator"] for one in project.run().attempts}

        def measured():
            (judge,) = calibrate(project, labels_of(project, range(20)), "--json").lines[0]["judges"]
            return judge["specificity"], judge["experiments"][0]["labelled"]

        assert measured() == (0.7, 20)
        project.write("evals/e.py", evals.replace("Is it right?", "Truly right?"))
        project.cli("regrade")
        assert measured() == (1, 20)
        project.run("--force")
        assert (
            "bot: 0 of the 20 labels are of these results"
            in calibrate(project, labels_of(project, range(20))).stdout
        )
