"""What the human, agent and ci modes leave in the scrollback or the log."""

import re

import pytest

from proveout._cli.output.cells import cells
from proveout._cli.output.invocation import Invocation
from proveout._cli.output.renderers import AGENT_HEARTBEAT, CI_HEARTBEAT, AgentRenderer, HumanRenderer
from proveout._cli.output.summary import summary_table
from proveout._cli.output.terminal import Style
from proveout_protos.model_pb2 import COMPLETION_INTERRUPTED
from proveout_protos.runner_pb2 import RunEvent
from tests.support.feedback import HOSTILE, Stage, attempt, counts, progress, result, summary, warning

PLAN = RunEvent(
    plan={
        "max_concurrency": 10,
        "forecast_cost": 12.5,
        "forecast_seconds": 400,
        "experiments": [
            {
                "id": "codex",
                "agent": "codex",
                "model": "gpt-5",
                "provider": "docker",
                "description": "The agent that we ship today, with the new prompt.",
                "evals": 10,
                "runs": 3,
                "reused": 10,
                "to_run": 20,
                "reasons": {"model changed": 20},
                "forecast_cost": 12.5,
                "budget": 5,
            }
        ],
    }
)


def renderer(mode, invocation):
    if mode == "human":
        return HumanRenderer(invocation, Style(unicode=True), can_redraw=False)
    return AgentRenderer(invocation, AGENT_HEARTBEAT)


@pytest.fixture(params=["human", "agent"])
def shown(request):
    def show(*events, ending=None, columns=160, **invocation):
        stage = Stage(renderer(request.param, Invocation(**invocation)), columns)
        stage.coordinator.receive(events)
        stage.coordinator.finish(ending or result())
        return stage.output.written

    return show


def line_with(text, words):
    (line,) = (line for line in text.splitlines() if words in line)
    return line


def test_the_header_gives_the_plan_and_its_forecast(shown):
    text = shown(PLAN)
    for words in ("gpt-5", "docker sandbox", "10 evals", "3 runs", "10 reused", "20 to run (model changed)"):
        assert words in text
    assert "The agent that we ship today" in text
    assert "forecast $12.50 is over budget" in text
    assert re.search(r"Forecast: about \$12.50.*about 6m40s", text)


def test_a_failure_has_its_locator_its_check_and_its_line(shown):
    text = shown(attempt("failed"), attempt("errored", locator="@err"), attempt(locator="@fine"))
    assert re.search(r"@1k2m9qrs.*basic/weather.*evals/basic.py:7", line_with(text, "includes"))
    assert re.search(r"expected:? +sunny[;\s]+seen:? +It rains.", text)
    assert "@err" in line_with(text, "timeout in agent.run")
    assert "It took over 60 s." in text
    assert "@fine" not in text


def test_a_reused_failure_is_listed(shown):
    assert "(reused)" in line_with(shown(attempt("failed", reused=True)), "includes")


def test_a_flood_of_failures_is_counted_and_hides_no_other(shown):
    flood = [attempt("failed", f"solve/{n}", "nothing") for n in range(164)]
    text = shown(*flood, attempt("failed", locator="@rare"), attempt("errored", experiment="nothing"))

    listed = len(re.findall(r"solve/\d+", text))
    assert 1 <= listed <= 10
    assert f"{164 - listed} more failures in nothing" in text
    assert "@rare" in text
    assert "timeout" in text


def test_failures_of_many_experiments_are_bounded_and_reused_ones_leave_room(shown):
    old = [attempt("failed", experiment=f"e{n}", reused=True) for n in range(200)]
    text = shown(*old, attempt("failed", locator="@new"))
    assert text.count("includes") <= 21
    assert "proveout show @new" in text
    assert len(text.splitlines()) < 60


def test_warnings_are_bounded_and_counted_in_the_summary(shown):
    events = [warning(key=f"no-checks/{n}", count=2) for n in range(50)]
    text = shown(*events, ending=result(warnings=[event.warning for event in events]))
    assert 1 <= text.count("It made no check.") <= 10
    assert "Warnings: no-checks (100)" in text


def test_the_summary_has_the_rate_its_interval_and_the_errors(shown):
    text = shown(ending=result(missed_gates=["codex is under 90%."], judge_cost=0.02, exit_code=1))
    assert re.search(r"codex +80% +49[-–]94.3% +1 +8 +1 +10 +unknown", text)
    assert re.search("(✗|Missed gate:) codex is under 90%.", text)
    assert re.search(r"Complete in 1m15s.*cost unknown.*judge \$0.02", text)


def test_the_summary_says_what_held_the_run_back(shown):
    limit = {"code": "rate-limit", "key": "codex", "message": "codex waits for the rate limit of a.test."}
    assert "Held back: codex waits for the rate limit of a.test." in shown(ending=result(held_back=limit))
    assert "Held back" not in shown().rpartition("pass rate")[2]


def test_partial_costs_and_early_exit_are_said(shown):
    cut = summary(pass_rate=None, interval=[], cut_short=True, cost=2, cost_is_partial=True)
    text = shown(ending=result(experiments=[cut], cost=2, cost_is_partial=True))
    assert text.count("$2.00 (partial)") == 2
    assert "early exit cut sampling short" in text
    assert "80%" not in text


def test_next_commands_carry_the_results_folder(shown):
    text = shown(attempt("failed", kept_sandbox="docker-12ab"), results="my results")
    assert "proveout show @1k2m9qrs --results 'my results'" in text
    assert "proveout sandbox enter docker-12ab --results 'my results'" in text


def test_the_command_that_goes_on_pays_for_nothing_twice(shown):
    ending = result(completion=COMPLETION_INTERRUPTED, counts=counts(passed=8, skipped=5), unstarted=5)
    text = shown(ending=ending, words=["codex", "--force", "--keep-sandbox=all", "--runs", "3"])
    assert "proveout run codex --runs 3 " in text
    assert re.search("Interrupted after.*8 passed.*5 not run", text)


def test_users_text_stays_text(shown):
    plan = RunEvent(plan={"experiments": [dict.fromkeys(["id", "agent", "model", "description"], HOSTILE)]})
    check = {"name": HOSTILE, "seen": HOSTILE, "source": {"file": HOSTILE}}
    text = shown(
        plan,
        attempt("failed", HOSTILE, HOSTILE, failed_check=check, kept_sandbox=HOSTILE),
        attempt("errored", error={"code": HOSTILE, "message": HOSTILE, "causes": [HOSTILE]}),
        warning(message=HOSTILE),
        ending=result(experiments=[summary(HOSTILE), summary()], missed_gates=[HOSTILE]),
    )
    assert "\\x1b[2J" in text
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\u2028]", text)


@pytest.mark.parametrize("columns", [40, 60, 100])
def test_what_a_person_reads_fits_their_terminal(columns):
    stage = Stage(renderer("human", Invocation()), columns)
    check = {"name": "includes", "seen": "天气很好" * 200}
    stage.coordinator.receive(
        [PLAN, attempt("failed", failed_check=check), warning(message="Mend it. " * 30)]
    )
    stage.coordinator.finish(result(experiments=[summary("团队/模型"), summary(cut_short=True)]))
    # A command stays on one line, so that it can be copied.
    prose = [line for line in stage.output.written.splitlines() if not line.startswith("  proveout ")]
    assert max(map(cells, prose)) <= columns


@pytest.mark.parametrize("width", range(30, 130, 9))
def test_the_table_keeps_the_rate_the_interval_and_the_errors_at_any_width(width):
    lines = summary_table([summary("a/long/experiment/name/indeed", errored=37, cost=12.5)], width)
    assert max(map(cells, lines)) <= width
    assert {"80%", "49-94.3%", "37", "$12.50"} <= set(" ".join(lines).split())


@pytest.mark.parametrize(("interval", "seconds"), [(AGENT_HEARTBEAT, 30), (CI_HEARTBEAT, 60)])
def test_a_heartbeat_follows_silence_and_only_silence(interval, seconds):
    stage = Stage(AgentRenderer(Invocation(), interval))
    active = [{"experiment": "codex", "eval": "slow", "phase": "agent.run"}]
    stage.wait(seconds - 1)
    stage.coordinator.receive([warning()], progress(active, [{"message": "A hook runs."}], passed=2))
    stage.wait(seconds - 1)
    assert len(stage.output.writes) == 1

    stage.wait(2)
    _, beat = stage.output.writes
    assert re.fullmatch(
        r"\[\w+\] 2/3 done, 2 passed, 1 running; oldest: codex slow #0, in agent.run.*\n", beat
    )
    assert "A hook runs." in beat
