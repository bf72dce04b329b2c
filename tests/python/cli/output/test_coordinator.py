import json

import pytest

from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import HumanRenderer, JsonRenderer, Renderer
from proveout._cli.output.terminal import Style
from proveout_protos.model_pb2 import COMPLETION_FAULTED, RunResult
from tests.support.feedback import Stage, attempt, progress, result, warning

BUSY = progress(passed=3, queued=5, active=[{"eval": "slow/one", "phase": "agent.run"}])


def human(**options):
    return Stage(HumanRenderer(Invocation(), Style(colour=True, unicode=True), can_redraw=True), **options)


class Broken(Renderer):
    def durable(self, event, columns):
        raise RuntimeError("broken")

    def frame(self, progress, age, size):
        raise RuntimeError("broken")


def test_a_durable_line_goes_above_the_frame_in_one_write():
    stage = human()
    stage.coordinator.receive([], BUSY)
    stage.wait(0.25)
    before = len(stage.output.writes)
    stage.coordinator.receive([attempt("failed"), warning()])

    assert len(stage.output.writes) == before + 1
    text = stage.output.text
    assert text.index("@1k2m9qrs") < text.index("no-checks") < text.index("3/9")
    assert text.count("slow/one") == 1


def test_frames_leave_nothing_behind_when_the_screen_scrolls():
    stage = human(rows=8)
    for number in range(12):
        stage.coordinator.receive([warning(f"code-{number}")], BUSY)
        stage.wait(0.25)
    stage.coordinator.finish(result())

    assert [line.split()[1] for line in stage.output.lines[:12]] == [f"code-{n}:" for n in range(12)]
    assert "slow/one" not in stage.output.text
    assert "3/9" not in stage.output.text


def test_there_are_at_most_four_frames_a_second():
    stage = human()
    for number in range(1000):
        stage.now = number / 100
        stage.coordinator.receive([attempt()], progress(passed=number, queued=1000 - number))
        stage.coordinator.tick()
    assert 35 <= len(stage.output.writes) <= 40


def test_a_resize_is_drawn_to_the_new_width():
    stage = human(columns=160)
    stage.coordinator.receive([warning()], BUSY)
    stage.output.screen.resize(columns=50)
    stage.wait(0.25)

    (line,) = (line for line in stage.output.lines if "3/9" in line)
    assert len(line) == 49
    assert "no-checks" in stage.output.lines[0]


def test_nothing_is_drawn_after_the_summary():
    stage = human()
    stage.coordinator.receive([warning()], BUSY)
    stage.coordinator.finish(result())
    writes = len(stage.output.writes)
    stage.wait(60)
    stage.coordinator.receive([attempt("failed")], BUSY)
    stage.coordinator.interrupted()

    assert len(stage.output.writes) == writes
    assert not stage.output.cursor_hidden


def test_the_terminal_is_given_back_when_the_run_raises():
    stage = human()
    with pytest.raises(RuntimeError), stage.coordinator.ticking():
        stage.coordinator.receive([warning()], BUSY)
        assert stage.output.cursor_hidden
        raise RuntimeError
    assert not stage.output.cursor_hidden
    assert stage.output.lines == ["▲ no-checks: It made no check."]


def test_the_frame_stays_away_while_the_job_is_suspended_or_in_the_background():
    stage = human()
    stage.coordinator.receive([warning()], BUSY)
    with stage.coordinator.set_aside():
        stage.wait(1)
        stage.output.background = True
    stage.wait(1)
    assert not stage.output.cursor_hidden
    assert "slow/one" not in stage.output.text

    stage.output.write("$ fg\n")
    stage.output.background = False
    stage.wait(0.25)
    assert stage.output.lines[1] == "$ fg"
    assert "slow/one" in stage.output.text


def test_plain_text_stands_in_for_a_renderer_that_raises():
    stage = Stage(Broken())
    stage.coordinator.receive([attempt("failed"), attempt(), warning()], BUSY)
    stage.wait(1)
    stage.coordinator.finish(result(missed_gates=["codex never passed basic/weather."]))

    failure, warned, _, row, gate = stage.output.written.splitlines()
    assert failure.startswith("failed @1k2m9qrs codex basic/weather #0: includes at evals/basic.py:7")
    assert warned == "warning no-checks: It made no check."
    assert row.split()[:2] == ["codex", "80%"]
    assert gate == "codex never passed basic/weather."
    assert stage.coordinator.failure is None


def test_a_required_renderer_that_raises_stops_the_run():
    renderer = Broken()
    renderer.required = True
    stage = Stage(renderer)
    stage.coordinator.receive([attempt("failed"), attempt("failed")])

    assert stage.output.writes == []
    assert stage.cancels == 1
    assert "broken" in stage.coordinator.failure


@pytest.mark.parametrize(("fault", "reason"), [("full", "No space left"), ("abandoned", "Broken pipe")])
def test_output_that_cannot_be_written_stops_the_run_and_is_reported_once(fault, reason):
    stage = Stage(JsonRenderer())
    setattr(stage.output, fault, True)
    for _ in range(3):
        stage.coordinator.receive([attempt()])
        stage.wait(0.25)
    stage.coordinator.finish(result())

    assert stage.cancels == 1
    (message,) = stage.errors.writes
    assert message.startswith(f"error: Standard output cannot be written: {reason}")


def test_an_error_goes_to_standard_error_and_the_result_is_still_last():
    stage = Stage(JsonRenderer())
    error = {"code": "load", "message": "Bad \x1b[2J syntax.", "source": {"file": "evals/a.py", "line": 3}}
    stage.coordinator.finish(RunResult(completion=COMPLETION_FAULTED, error=error, exit_code=2))

    assert stage.errors.written == "error: evals/a.py:3: Bad \\x1b[2J syntax.\n"
    assert json.loads(stage.output.written)["completion"] == "faulted"
