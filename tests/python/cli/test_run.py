import re
from xml.etree import ElementTree

import pytest
import xmlschema


@pytest.mark.smoke
def test_json_is_all_that_stdout_holds(echo):
    run = echo.run()

    assert (run.code, run.stderr) == (1, "")
    assert run.verdicts == {"quick/good": "passed", "quick/bad": "failed"}
    assert run.attempt("quick/bad")["failed_check"]["source"] == {"file": "evals/quick.py", "line": 12}
    assert (run.result["completion"], run.result["cost"], run.result["exit_code"]) == ("complete", 0.5, 1)


def test_flags_reach_the_run(echo):
    assert len(echo.run("--tag", "smoke", "echo", "--runs", "3").attempts) == 3
    assert echo.run("--allow-failures").code == 0
    assert echo.run("--allow-failures", "--min-pass-rate", "0.9").code == 1
    assert len(echo.calls()) == 4

    spent = echo.run("--force", "--budget", "0.2", "--max-concurrency", "1")
    assert (spent.result["completion"], spent.result["unstarted"]) == ("incomplete", 1)


@pytest.mark.smoke
def test_a_pipe_gets_plain_lines_and_next_commands_that_work(echo):
    first = echo.cli("run", "--results", "elsewhere")
    assert (first.code, first.stderr) == (1, "")
    assert "\x1b" not in first.stdout
    assert "noise" not in first.stdout
    assert re.search(r"^failed @\w+ echo quick/bad #0: includes.* at evals/quick.py:12; ", first.stdout, re.M)
    assert not (echo.root / ".proveout").exists()

    command = re.search(r"proveout (show @\w+ --results elsewhere)", first.stdout)[1]
    assert "rain" in echo.cli(*command.split()).stdout
    assert "failed (reused) @" in echo.cli("run", "--results", "elsewhere").stdout


def test_github_actions_gets_annotations_and_a_step_summary(echo):
    summary = echo.root / "summary.md"
    run = echo.cli("run", env={"CI": "true", "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)})
    assert "\n::error file=evals/quick.py,line=12,title=echo quick/bad failed::@" in run.stdout
    assert "| echo | 50% |" in summary.read_text()


@pytest.mark.smoke
def test_a_dry_run_says_what_would_run_and_why_and_runs_nothing(echo):
    earlier = echo.run("echo", "quick/good").attempt("quick/good")
    planned = echo.run("--dry-run", "--junit", "report.xml")

    actions = {line["eval"]: (line["type"], line["action"], line["locator"]) for line in planned.lines[:-1]}
    assert actions == {
        "quick/good": ("plan", "reuse", earlier["locator"]),
        "quick/bad": ("plan", "run", None),
    }
    assert (planned.code, planned.result["forecast"]["cost"]) == (0, 0.25)

    text = echo.cli("run", "--dry-run").stdout
    assert re.search(r"reuse 1 attempt\n +run 1 attempt: new\n +quick/bad\nForecast: about \$0.25", text)
    assert echo.calls() == ["quick/good"]
    assert not (echo.root / "report.xml").exists()


@pytest.mark.parametrize(
    ("path", "text", "place"),
    [
        ("evals/broken.py", "x = 1\ndef (", "evals/broken.py:2"),
        ("proveout.toml", "timeot = 3", "proveout.toml:1"),
    ],
)
def test_a_broken_project_is_named_by_file_and_line(echo, path, text, place):
    echo.write(path, text)
    run = echo.run("--junit", "report.xml")

    assert run.code == 2
    assert run.stderr.startswith(f"error: {place}: ")
    assert "proveout/" not in run.stderr
    assert run.result["completion"] == "faulted"
    assert ElementTree.parse(echo.root / "report.xml").getroot().get("errors") == "1"


def test_junit_is_valid_whatever_ids_and_replies_hold(echo, shared_data):
    echo.write(
        "evals/odd.py",
        r"""
        from proveout import evaluation
        from proveout.expect import equals

        ODD = "a\x00\x1b[31m\ud800]]>"


        @evaluation(cases=[{"id": ODD}], key="id")
        async def text(t, case):
            t.check((await t.send(ODD)).text, equals("plain"))
        """,
    )
    run = echo.cli("run", "--junit", "out/report.xml")

    assert run.code == 1
    assert "]]>" in run.stdout
    assert not re.search("[\x00\x1b]", run.stdout + run.stderr)
    report = echo.root / "out/report.xml"
    xmlschema.validate(str(report), str(shared_data / "junit" / "junit-10.xsd"))
    assert len(ElementTree.parse(report).findall(".//failure")) == 2


def test_an_unwritable_junit_path_is_found_before_anything_is_paid_for(echo):
    run = echo.run("--junit", "evals/quick.py/report.xml")
    assert run.code == 1
    assert "evals/quick.py/report.xml" in run.stderr
    assert echo.calls() == []


def test_a_junit_report_that_fails_at_the_end_makes_a_green_run_exit_1(echo):
    run = echo.run("--tag", "smoke", "--junit", "/dev/full")
    assert (run.code, run.result["exit_code"], run.verdicts) == (1, 1, {"quick/good": "passed"})
    assert "No space left on device" in run.stderr


def test_a_deleted_folder_is_not_taken_for_an_internal_fault(project):
    run = project.finish(project.start("run", preexec_fn=project.root.rmdir))
    assert (run.code, run.stderr) == (2, "error: The current folder has been deleted. Change to another.\n")


def test_an_internal_fault_is_one_line_with_its_traceback_in_the_logs(echo, tmp_path):
    (echo.root / ".proveout").mkdir()
    damaged = tmp_path / "damaged"
    damaged.mkdir()
    (damaged / "dotenv.py").write_text("raise RuntimeError('a damaged install')")
    echo.write(".env", "A=1")
    run = echo.cli("run", env={"PYTHONPATH": str(damaged)})

    (line,) = run.stderr.splitlines()
    (log,) = (echo.root / ".proveout/logs").glob("fault-*")
    assert run.code == 2
    assert "internal fault: RuntimeError: a damaged install" in line
    assert str(log) in line
    assert log.read_text().startswith("Traceback")
