"""The judge as a user meets it, through the command line."""

import threading

import pytest

from tests.support.judge_server import failure, openai_completion, verdict

PRICES = "[prices.judge-model]\ninput = 1.0\ncache_read = 0.1\noutput = 5.0\n"


@pytest.fixture
def write_evals(project, server):
    """Writes a project whose evals each send one message and then run the given line."""

    def write(toml=None, **bodies):
        project.write("proveout.toml", (toml or server.toml()) + PRICES)
        project.write(
            "experiments/echo.py",
            """
            import os
            from proveout import Experiment, Reply, agent

            @agent
            async def echo(message, ctx):
                os.makedirs("agent-was-called", exist_ok=True)
                return Reply(f"About {message}.", cost=0.5)

            experiment = Experiment(agent=echo)
            """,
        )
        functions = (
            f"@evaluation\nasync def {name}(t):\n    await t.send('{name}')\n    {body}\n"
            for name, body in bodies.items()
        )
        project.write("evals/e.py", "from proveout import evaluation\n" + "".join(functions))

    return write


@pytest.mark.parametrize(
    ("probe", "settings", "code"),
    [
        (failure(401), {"api_key_env": "KEY"}, "judge-key-rejected"),
        ("OK", {"api_key_env": "UNSET"}, "judge-key-missing"),
        (failure(404), {}, "judge-model-unknown"),
        (failure(503), {}, "judge-unreachable"),
    ],
)
def test_a_failed_precheck_stops_the_run_before_any_agent(
    project, server, write_evals, probe, settings, code
):
    server.probe = probe
    write_evals(server.toml(**settings), plain="t.succeeded()", judged="t.judge.closed_qa('Good?')")
    run = project.run(env={"KEY": "a-wrong-key"})
    assert (run.code, run.result["error"]["code"], run.attempts) == (2, code, [])
    assert not (project.root / "agent-was-called").exists()


def test_the_judge_is_probed_once_and_only_if_it_could_be_used(project, server, write_evals):
    write_evals(plain="t.succeeded()", one="t.judge.closed_qa('Good?')", two="t.judge.factuality('Two.')")
    assert project.run("echo", "e/plain").code == 0
    assert not server.requests
    assert project.run().code == 0
    assert (len(server.probes), len(server.gradings)) == (1, 2)
    assert (project.root / "agent-was-called").exists()
    assert project.run().result["counts"]["reused"] == 3
    assert len(server.requests) == 3


def test_no_usable_answer_is_errored_and_a_low_score_is_failed(project, server, write_evals):
    replies = {
        "braces": "{}",
        "nothing": "",
        "prose": "A fine answer.",
        "seven": verdict(7),
        "broken": failure(500, headers={"retry-after": "0"}),
        "optional": "{}",
        "low": verdict(0.4),
        "half": verdict(0.5),
    }
    server.script(
        lambda request: next(r for name, r in replies.items() if f"About {name}." in request.prompt)
    )
    ask = "t.judge.closed_qa('Good?')"
    write_evals(**dict.fromkeys(replies, ask) | {"optional": f"{ask}.optional(); t.succeeded()"})
    run = project.run()
    assert run.code == 1
    judged = {"e/optional": "passed", "e/low": "failed", "e/half": "passed"}
    assert run.verdicts == {f"e/{name}": "errored" for name in replies} | judged
    for line in run.attempts:
        if line["verdict"] == "errored":
            code = "judge-unreachable" if line["eval"] == "e/broken" else "check-unavailable"
            assert (line["error"]["code"], line["score"]) == (code, None)
    assert "HTTP 500" in run.attempt("e/broken")["error"]["message"]


def test_an_attempts_checks_are_judged_together_and_paid_for_apart(project, server, write_evals):
    all_four = threading.Barrier(4)

    def together(_):
        all_four.wait(30)
        return verdict(1, "Because it is.")

    server.script(together)
    write_evals(
        all="j = t.judge; j.closed_qa('Good?'); j.factuality('X'); j.summarizes('Y'); j.rubric(['A', 'B'])"
    )
    run = project.run()
    (line,) = run.attempts
    assert (line["verdict"], line["cost"], line["usage"]["output"]) == ("passed", 0.5, None)
    assert line["judge_cost"] == run.result["judge_cost"] == pytest.approx(4 * 0.00119)
    assert run.result["cost"] == 0.5
    judgements = [check["judge"] for check in project.show(line)["checks"]]
    assert [(j["reasoning"], j["cost"]) for j in judgements] == [("Because it is.", 0.00119)] * 4

    (again,) = project.run("--force").attempts
    assert (again["verdict"], again["reused"], again["judge_cost"]) == ("passed", False, 0)
    assert len(server.gradings) == 4


def test_a_quota_that_runs_out_halts_the_experiment(project, server, write_evals):
    server.script(failure(429, code="insufficient_quota"))
    write_evals(**dict.fromkeys("abcd", "t.judge.closed_qa('Good?')"))
    run = project.run("--max-concurrency", "1")
    assert [line["error"]["code"] for line in run.attempts] == ["judge-quota-empty"]
    assert (run.code, run.result["completion"], run.result["unstarted"]) == (1, "incomplete", 3)
    assert "dispatch-halted" in [warning["code"] for warning in run.warnings]
    assert len(server.gradings) == 1


def test_a_judge_check_without_a_judge_says_what_to_set(project, write_evals):
    write_evals("\n", judged="t.judge.closed_qa('Good?')")
    (line,) = project.run().attempts
    assert (line["verdict"], line["error"]["code"]) == ("errored", "judge-not-configured")
    assert "[judge]" in line["error"]["message"]


@pytest.mark.parametrize(
    ("model", "usage", "fields", "dollars", "is_partial"),
    [
        ("some/model", {"cost": 0.25, "is_byok": False}, {}, 0.25, False),
        ("claude-sonnet-4-5", {}, {"service_tier": "priority"}, 0.006, True),
    ],
    ids=["the server's figure", "a tier with no listed price"],
)
def test_the_judge_is_priced_as_any_request(
    project, server, write_evals, model, usage, fields, dollars, is_partial
):
    answer = openai_completion(verdict(1), usage={"prompt_tokens": 1000, "completion_tokens": 200, **usage})
    answer.body.update(fields)
    server.script(answer)
    write_evals(server.toml().replace("judge-model", model), good="t.judge.closed_qa('Good?')")
    run = project.run()
    for line in (*run.attempts, run.result):
        assert (line["judge_cost"], line["judge_cost_is_partial"]) == (pytest.approx(dollars), is_partial)
