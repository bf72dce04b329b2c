import signal

import pytest

from tests.support.project import wait_until


def experiment(write, body, settings="", name="x"):
    write(
        f"experiments/{name}.py",
        f"""
        async def talk(message, ctx):
            case = int(ctx.eval_id.split("/")[-1])
            note(case, ctx.attempt)
            {body}

        experiment = Experiment(agent=talk, {settings})
        """,
    )


def counts(run):
    return {name: count for name, count in run.result["counts"].items() if count}


def test_attempts_go_round_by_round_and_a_higher_runs_tops_up(project, write, journal, echo_evals):
    echo_evals(2)
    experiment(write, 'return "yes"')

    first = project.run("--runs", "2", "--max-concurrency", "1")
    second = project.run("--runs", "3", "--max-concurrency", "1")

    assert journal.lines == ["0 0", "1 0", "0 1", "1 1", "0 2", "1 2"]
    assert counts(second) == {"total": 6, "reused": 4, "passed": 2}
    assert {one["locator"] for one in first.attempts} == {
        one["locator"] for one in second.attempts if one["reused"]
    }


def test_an_attempt_gives_its_slot_up_while_it_backs_off(project, write, journal, echo_evals):
    echo_evals(2)
    body = """if case == 0 and not ctx.state:
                ctx.state["tried"] = True
                raise RetryableError("busy", retry_after=1)
            return "yes" """
    experiment(write, body)

    assert project.run("--max-concurrency", "1").code == 0
    assert journal.lines == ["0 0", "1 0", "0 0"]

    journal.clear()
    experiment(write, body, "max_concurrency=1")

    assert project.run("--force").code == 0
    assert journal.lines == ["0 0", "0 0", "1 0"]


def test_early_exit_cancels_siblings_and_gives_no_pass_rate(project, write, journal, echo_evals):
    echo_evals(2)
    body = """await asyncio.sleep(999 * (case == 0 and ctx.attempt != 1))
            return "no" if case else "yes" """
    experiment(write, body, "runs=3, early_exit=True")

    run = project.run("--allow-failures")
    again = project.run("--allow-failures")

    assert counts(run) == {"total": 6, "passed": 1, "failed": 3, "skipped": 2}
    assert (run.code, run.result["completion"], run.result["unstarted"]) == (0, "complete", 0)
    assert run.result["experiments"][0]["pass_rate"] is None
    assert counts(again) == {"total": 6, "reused": 4, "skipped": 2}


def test_the_same_outage_twice_stops_that_eval_alone(project, write, journal, echo_evals):
    echo_evals(2)
    experiment(write, 'return "yes" if case else open("/dev/full", "wb", buffering=0).write(b"x")', "runs=5")

    run = project.run("--max-concurrency", "1")

    assert counts(run) == {"total": 10, "errored": 2, "passed": 5, "skipped": 3}
    assert (run.code, run.result["completion"], run.result["unstarted"]) == (1, "incomplete", 3)


def test_a_budget_stops_new_attempts_and_the_next_run_goes_on(project, write, echo_evals):
    echo_evals(10)
    experiment(write, 'return Reply("yes", cost=0.1)', "budget=0.8")

    first = project.run("--max-concurrency", "1")
    second = project.run("--max-concurrency", "1")

    assert (first.code, first.result["unstarted"], first.result["cost"]) == (1, 2, pytest.approx(0.8))
    assert [warning["code"] for warning in first.warnings] == ["budget-exhausted"]
    assert (second.code, second.result["cost"]) == (0, pytest.approx(0.2))


@pytest.mark.parametrize("at_once", ["10", "50"])
def test_a_budget_counts_the_attempts_in_flight(project, write, journal, echo_evals, at_once):
    echo_evals(60)
    experiment(write, 'return Reply("yes", cost=1.0)', "budget=2")

    run = project.run("--max-concurrency", at_once)

    assert (run.result["cost"], len(journal.lines), run.result["unstarted"]) == (2.0, 2, 58)


def test_a_budget_without_costs_warns_once(project, write, echo_evals):
    echo_evals(8)
    experiment(write, 'return "yes"', "budget=1")

    run = project.run()

    assert [warning["code"] for warning in run.warnings] == ["budget-unenforceable"]
    assert (run.code, run.result["cost"]) == (0, None)


def test_fatal_errors_halt_their_scope_and_no_more(project, write, journal, echo_evals):
    echo_evals(2)
    experiment(write, 'raise ExperimentFatalError("The tunnel is down.")', "runs=3", name="tunnel")
    body = """if case == 0:
                raise EvalFatalError("No fixture.")
            return "yes" """
    experiment(write, body, "runs=3", name="fixture")

    run = project.run("--max-concurrency", "1")

    assert sorted((warning["code"], warning["message"]) for warning in run.warnings) == [
        ("dispatch-halted", "No fixture."),
        ("dispatch-halted", "The tunnel is down."),
    ]
    assert counts(run) == {"total": 12, "errored": 2, "passed": 3, "skipped": 7}
    assert counts(project.run("--max-concurrency", "1"))["errored"] == 2


def test_hooks_run_once_and_never_when_all_is_reused(project, write, journal, echo_evals):
    echo_evals(2)
    experiment(write, 'return "yes"', 'setup=lambda: note("up"), teardown=lambda: note("down")')

    project.run("--max-concurrency", "1")
    project.run()

    assert journal.lines == ["up", "0 0", "1 0", "down"]


def test_a_failed_setup_errors_its_experiment_and_others_go_on(project, write, journal, echo_evals):
    echo_evals(2)
    experiment(write, 'return "yes"', "setup=lambda: 1 / 0, runs=3", name="broken")
    experiment(write, 'return "yes"', name="sound")

    run = project.run()

    errors = [one["error"]["code"] for one in run.attempts if one["experiment"] == "broken"]
    assert errors == ["experiment-setup-failed"] * 6
    assert counts(run) == {"total": 8, "errored": 6, "passed": 2}


@pytest.mark.parametrize("next_run", ["x", "other"])
def test_the_next_run_does_the_teardown_that_a_killed_one_owed(project, write, journal, echo_evals, next_run):
    echo_evals(1)
    experiment(write, 'await until("go"); return "yes"', 'teardown=lambda: note("down")')
    experiment(write, 'return "yes"', name="other")
    doomed = project.start("run", "x")
    wait_until(lambda: journal.lines)
    doomed.kill()
    doomed.wait()
    journal.give("go")

    run = project.run(next_run)
    project.run(next_run)

    assert journal.lines == ["0 0", "down", "0 0", *["down"] * (next_run == "x")]
    assert "teardown-recovered" in [warning["code"] for warning in run.warnings]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_finished_results_and_tears_down(
    project, write, journal, echo_evals, signal_number
):
    echo_evals(4)
    body = """if case:
                await until("go")
            return "yes" """
    experiment(write, body, 'sandbox=local(), teardown=lambda: note("down")')
    process = project.start("run", "--json", "--max-concurrency", "2")
    wait_until(lambda: len(journal.lines) == 3)

    process.send_signal(signal_number)
    run = project.finish(process)

    assert (run.code, run.result["completion"]) == (130, "interrupted")
    assert counts(run) == {"total": 4, "passed": 1, "skipped": 3}
    assert journal.lines[-1] == "down"
    journal.give("go")
    assert counts(project.run()) == {"total": 4, "reused": 1, "passed": 3}


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ((), 1),
        (("--allow-failures",), 0),
        (("--allow-failures", "--min-pass-rate", "0.75"), 0),
        (("--allow-failures", "--min-pass-rate", "0.76"), 1),
    ],
)
def test_gates_decide_the_exit_code(project, write, echo_evals, flags, code):
    echo_evals(4)
    experiment(write, 'return "yes" if case else "no"')

    assert project.run(*flags).code == code


def test_a_typing_error_in_the_selection_names_the_nearest_id(project, write, echo_evals):
    echo_evals(1)
    experiment(write, 'return "yes"', name="baseline")

    for arguments, nearest in ((["basline"], "baseline"), (["baseline", "e/aks"], "e/ask")):
        run = project.cli("run", *arguments)
        assert run.code == 2
        assert f"Did you mean {nearest!r}?" in run.stderr
