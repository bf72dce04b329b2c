import re

import pytest

from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import GithubRenderer, HumanRenderer
from proveout._cli.output.terminal import Style
from tests.support.feedback import HOSTILE, Stage, attempt, result, summary, warning


@pytest.fixture
def logged(tmp_path):
    def log(*events, ending=None, summary_file="summary.md"):
        environ = {"GITHUB_WORKSPACE": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / summary_file)}
        stage = Stage(GithubRenderer(Invocation(), environ, tmp_path / "quality"))
        stage.coordinator.receive(events)
        stage.coordinator.finish(ending or result())
        assert stage.coordinator.failure is None
        return (stage.output.written + stage.errors.written).splitlines()

    return log


def commands(lines):
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def test_a_failure_is_annotated_at_its_line_in_the_workspace(logged):
    check = {"name": "equals", "seen": "100%0A", "source": {"file": "evals/a,b.py", "line": 7}}
    assert commands(logged(attempt("failed", "x::y", failed_check=check), attempt())) == [
        "::error file=quality/evals/a%2Cb.py,line=7,title=codex x%3A%3Ay failed"
        "::@1k2m9qrs equals at evals/a,b.py:7; seen: 100%250A"
    ]


def test_an_agents_text_cannot_issue_a_workflow_command(logged):
    ending = result(
        experiments=[summary("::stop-commands::x")], missed_gates=[HOSTILE], error={"message": HOSTILE}
    )
    lines = logged(
        attempt("failed", HOSTILE, failed_check={"seen": HOSTILE}), warning(message=HOSTILE), ending=ending
    )
    ours = ["::error title=", "::warning title=", "::error title=", "::error title="]
    assert [re.match("[^=]*=", line)[0] for line in commands(lines)] == ours
    assert not any("##[" in line for line in lines)


def test_nor_can_it_when_the_output_for_people_goes_to_the_log():
    stage = Stage(HumanRenderer(Invocation(), Style(), can_redraw=False))
    stage.coordinator.receive([attempt("errored", error={"message": "::error::x " * 30 + HOSTILE})])
    stage.coordinator.finish(result())
    assert "error::x" in stage.output.written
    assert commands(stage.output.written.splitlines()) == []


def test_the_step_summary_is_appended_and_holds_no_markup_of_the_agents(logged, tmp_path):
    (tmp_path / "summary.md").write_text("Earlier step\n")
    logged(attempt("failed", failed_check={"name": "equals", "seen": "<img src=x>|![a](b)\n# Title"}))

    text = (tmp_path / "summary.md").read_text()
    assert text.startswith("Earlier step\n")
    assert "| codex | 80% | 49-94.3% | 1 |" in text
    assert r"\<img src=x\>\|\!\[a\](b) \# Title |" in text


def test_a_step_summary_that_cannot_be_written_is_only_a_warning(logged):
    lines = logged(summary_file="missing/summary.md")
    assert lines[0].startswith("warning step-summary-failed")
    assert any(line.startswith("Complete in") for line in lines)
