"""What becomes of an attempt that errors, by whose fault that is."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.judge_server import JudgeServer, failure, openai_completion, verdict

AGENT = """
    import asyncio, os, random
    from proveout import Experiment, Reply, agent

    @agent{declared}
    async def mine(message, ctx):
        with open({log!r}, "a") as log:
            log.write(message + "\\n")
        {body}

    experiment = Experiment(agent=mine, {settings})
"""
EVAL = """
    import json
    from proveout import evaluation

    @evaluation(cases=[{{"id": str(n)}} for n in range({size})])
    async def task(t, case):
        turn = await t.send(case["id"])
        {body}
"""


@pytest.fixture
def suite(project, tmp_path):
    log = tmp_path / "calls"
    log.touch()

    class Suite:
        def agent(self, *lines, settings="", name="x", version=""):
            body, declared = "\n        ".join(lines), version and f"(version={version!r})"
            text = AGENT.format(log=str(log), body=body, settings=settings, declared=declared)
            project.write(f"experiments/{name}.py", text)

        def eval(self, *lines, size=4):
            project.write("evals/e.py", EVAL.format(size=size, body="\n        ".join(lines)))

        def calls(self):
            """The messages that an agent has got since this was last asked."""
            lines = sorted(log.read_text().split())
            log.write_text("")
            return lines

    return Suite()


def owners(run):
    return {
        one["eval"]: one["error"] and (one["error"]["code"], one["error"]["owner"]) for one in run.attempts
    }


def rate(run):
    return run.result["experiments"][0]["pass_rate"]


def test_an_agent_that_hangs_or_raises_on_a_coin_gains_nothing_from_running_again(project, suite):
    suite.agent(
        "if random.random() < 0.5: await (asyncio.sleep(99) if int(message) % 2 else 1 / 0)",
        "return 'ok'",
        settings="timeout=2, runs=3",
    )
    suite.eval("assert turn.text == 'ok'", size=16)
    first = project.run("--max-concurrency", "48")
    assert len(suite.calls()) == 48
    assert {one for one in owners(first).values() if one} <= {("timeout", "agent"), ("agent-raised", "agent")}
    assert first.result["completion"] == "complete"

    again = project.run("--min-pass-rate", "0.85", "--allow-failures")
    assert (suite.calls(), rate(again), again.code) == ([], rate(first), 1)
    errored = first.result["counts"]["errored"]
    assert again.result["experiments"][0]["errored_by"] == {"agent": errored, "eval": 0, "infrastructure": 0}

    redrawn = project.run("--rerun", "errored", "--max-concurrency", "48")
    assert len(suite.calls()) == errored == sum(one["redraws"] for one in redrawn.attempts)
    assert project.run().result["experiments"][0]["redrawn"] == errored
    assert f"--rerun drew {errored} attempts again" in project.cli("show").stdout


def test_rerun_failed_draws_only_the_failures(project, suite):
    suite.agent("return str(1 // int(message))")
    suite.eval("assert turn.text == '1'")
    assert sorted(project.run().verdicts.values()) == ["errored", "failed", "failed", "passed"]
    suite.calls()
    plan = project.cli("run", "--rerun", "failed", "--dry-run")
    assert "2 attempts: --rerun" in plan.stdout
    project.run("--rerun", "failed")
    assert suite.calls() == ["2", "3"]


def test_a_kept_timeout_runs_again_once_what_it_read_has_changed(project, suite):
    project.write("wait.txt", "99")
    suite.agent("await asyncio.sleep(float(open('wait.txt').read()))", "return 'ok'", settings="timeout=1.5")
    suite.eval("t.succeeded()", size=1)
    assert owners(project.run()) == {"e/task/0": ("timeout", "agent")}
    assert project.run().attempts[0]["reused"]
    project.write("wait.txt", "0")
    assert project.run().verdicts == {"e/task/0": "passed"}


def test_a_file_that_only_the_failures_read_draws_all_attempts_of_their_eval_again(project, suite):
    project.write("sorry.txt", "Sorry.")
    suite.agent("return open('sorry.txt').read() if ctx.attempt else 'ok'", settings="runs=2")
    suite.eval("assert turn.text == 'ok'", size=1)
    project.run()
    suite.calls()
    project.write("sorry.txt", "So sorry.")
    project.cli("regrade")
    assert " 50% " in project.cli("show", "e").stdout
    assert "2 attempts: file sorry.txt changed" in project.cli("run", "--dry-run").stdout
    assert (rate(project.run()), suite.calls()) == (0.5, ["0", "0"])


def test_a_limit_that_would_have_ended_an_attempt_otherwise_runs_them_all_again(project, suite):
    suite.agent("await asyncio.sleep(2 * (message == '0'))", "return 'ok'")
    suite.eval("t.succeeded()")
    everything = ["0", "1", "2", "3"]
    assert (rate(project.run("--timeout", "1.5")), suite.calls()) == (0.75, everything)
    assert "4 attempts: timeout changed" in project.cli("run", "--timeout", "60", "--dry-run").stdout
    # A run of one eval must not make the others' old draws current.
    assert (project.run("x", "e/task/0", "--timeout", "60").code, suite.calls()) == (0, ["0"])
    assert (rate(project.run("--timeout", "60")), suite.calls()) == (1, everything[1:])
    assert (rate(project.run("--timeout", "90")), suite.calls()) == (1, [])
    assert (rate(project.run("--timeout", "1.5")), suite.calls()) == (0.75, [])


def test_a_regrade_with_a_longer_timeout_does_not_stand_for_a_run_with_it(project, suite):
    suite.agent("await asyncio.sleep(2 * (message == '0'))", "return 'ok'")
    suite.eval("t.succeeded()")
    project.run("--timeout", "1.5")
    suite.calls()
    assert rate(project.cli("regrade", "--json", "--timeout", "60")) == 0.75
    project.cli("clean")
    assert (rate(project.run("--timeout", "60")), len(suite.calls())) == (1, 4)


def test_a_higher_attempt_budget_runs_all_again_if_the_old_one_stopped_any(project, suite):
    reply = "return Reply('ok', cost=2 if message == '0' else 0.1)"
    suite.eval("t.succeeded()")
    suite.agent(reply, settings="attempt_budget=1")
    assert owners(project.run())["e/task/0"] == ("attempt-budget-spent", "agent")
    suite.calls()
    assert (rate(project.run()), suite.calls()) == (0.75, [])
    suite.agent(reply, settings="attempt_budget=5")
    assert (rate(project.run()), len(suite.calls())) == (1, 4)


@pytest.mark.parametrize(
    ("error", "owner", "calls"),
    [("ValueError()", "agent", []), ("ConnectionRefusedError()", "infrastructure", ["0"])],
)
def test_the_newest_attempt_decides(project, suite, tmp_path, error, owner, calls):
    # It stands for the weather: reuse cannot see it.
    gate = tmp_path / "gate"
    suite.agent(f"if os.system('test -e {gate}') == 0: raise {error}", "return 'ok'")
    suite.eval("t.succeeded()", size=1)
    assert project.run().code == 0
    gate.mkdir()
    assert owners(project.run("--force")) == {"e/task/0": ("agent-raised", owner)}
    suite.calls()
    again = project.run()
    assert (again.code, again.verdicts, suite.calls()) == (1, {"e/task/0": "errored"}, calls)


def test_an_eval_that_chokes_on_a_reply_gets_the_agent_no_new_draw(project, suite):
    suite.agent("if message == '3': raise ValueError", "return 'prose' if message == '0' else '{}'")
    suite.eval("assert json.loads(turn.text) == {}")
    first = project.run()
    assert owners(first)["e/task/0"] == ("eval-raised", "eval")
    suite.calls()
    for _ in range(2):
        again = project.run()
        assert (again.verdicts, suite.calls()) == (first.verdicts, [])

    suite.eval("assert turn.text == '{}'")
    assert "4 from stored turns" in project.cli("run", "--dry-run").stdout
    mended = project.run()
    assert (mended.verdicts, suite.calls()) == (first.verdicts | {"e/task/0": "failed"}, [])
    assert owners(mended)["e/task/3"] == ("agent-raised", "agent")
    assert project.run().result["counts"]["reused"] == 4


def test_an_eval_error_that_cannot_be_replayed_is_kept(project, suite):
    suite.agent("return 'prose'")
    suite.eval("import random", "await t.send(str(random.random()))", "json.loads(turn.text)", size=1)
    project.run()
    suite.calls()
    assert (owners(project.run()), suite.calls()) == ({"e/task/0": ("eval-raised", "eval")}, [])


def test_a_setup_that_fails_throws_no_ungraded_turn_away(project, suite, tmp_path):
    gate = tmp_path / "gate"
    suite.agent("return 'prose'", settings=f"setup=lambda: print(1 / os.system('test -e {gate}'))")
    suite.eval("json.loads(turn.text)", size=1)
    project.run()
    assert suite.calls() == ["0"]
    gate.mkdir()
    assert owners(project.run())["e/task/0"][0] == "experiment-setup-failed"
    gate.rmdir()
    assert (owners(project.run()), suite.calls()) == ({"e/task/0": ("eval-raised", "eval")}, [])


def test_a_second_run_does_not_draw_again_what_the_first_could_not_grade(project, suite):
    suite.agent("await asyncio.sleep(0.3)", "return 'prose'")
    suite.eval("json.loads(turn.text)", size=8)
    runs = [project.start("run", "--json", "--max-concurrency", "1") for _ in range(2)]
    assert [len(project.finish(run).attempts) for run in runs] == [8, 8]
    assert suite.calls() == list("01234567")


def test_a_mended_eval_that_goes_on_talking_runs_the_agent(project, suite):
    suite.agent("return 'ok'")
    suite.eval("turn.txet", "await t.send('more')", "t.succeeded()")
    project.run()
    suite.calls()
    suite.eval("turn.text", "await t.send('more')", "t.succeeded()")
    assert (rate(project.run()), len(suite.calls())) == (1, 8)


def test_after_a_regrade_refused_the_wrong_answers_all_are_drawn_again(project, suite):
    suite.agent("return 'wrong' if message == '0' else 'ok'")
    suite.eval("assert turn.text == 'ok'")
    project.run()
    suite.eval("if turn.text != 'ok': turn = await t.send('sure')", "assert turn.text == 'ok'")
    assert owners(project.cli("regrade", "--json"))["e/task/0"][0] == "replay-diverged"
    suite.calls()
    assert (rate(project.run()), suite.calls()) == (1, ["0", "1", "2", "3", "sure"])
    assert project.run().result["counts"]["reused"] == 4


def test_a_rate_limit_after_a_tool_ran_does_not_repeat_the_turn(project, suite):
    with JudgeServer() as model:
        model.script(failure(429, headers={"retry-after": "0"}), openai_completion("Refunded."))
        suite.agent(
            "import openai",
            f"client = openai.AsyncOpenAI(base_url={model.url!r}, api_key='none', max_retries=0)",
            "messages = [{'role': 'user', 'content': message}]",
            "answer = await client.chat.completions.create(model='m', messages=messages)",
            "return answer.choices[0].message.content",
        )
        suite.eval("t.succeeded()", size=1)
        assert (project.run().verdicts, suite.calls()) == ({"e/task/0": "passed"}, ["0"])
        assert len(model.requests) == 2


def test_a_failed_connection_does_not_repeat_the_turn_and_the_error_says_how_to(project, suite):
    suite.agent("raise ConnectionRefusedError")
    suite.eval("t.succeeded()", size=1)
    run = project.run()
    assert (owners(run), suite.calls()) == ({"e/task/0": ("agent-raised", "infrastructure")}, ["0"])
    assert "raise RetryableError" in run.attempts[0]["error"]["message"]


def test_a_conversation_that_the_simulated_users_outage_broke_off_is_held_again(project, suite):
    with JudgeServer() as model:
        model.script(openai_completion("first"), failure(503), openai_completion("other"))
        suite.agent("return 'ok'")
        suite.eval(
            "import openai",
            f"user = openai.AsyncOpenAI(base_url={model.url!r}, api_key='none', max_retries=0)",
            "for _ in range(2):",
            "    said = await user.chat.completions.create(model='m', messages=[{'content': turn.text}])",
            "    await t.send(said.choices[0].message.content)",
            "t.succeeded()",
            size=1,
        )
        assert owners(project.run()) == {"e/task/0": ("eval-raised", "infrastructure")}
        assert project.run().verdicts == {"e/task/0": "passed"}


def test_an_evals_failed_request_gets_a_new_draw_only_once_the_same_reply_gets_past_it(
    project, suite, backend
):
    suite.agent("return message")
    suite.eval(
        "import random, urllib.request",
        "if turn.text == '1': await t.send(str(random.random()))",
        f"urllib.request.urlopen('http://127.0.0.1:{backend.server_port}/' + turn.text)",
        "await t.send('more')",
        "t.succeeded()",
        size=2,
    )
    backend.down_below = 2
    project.run()
    suite.calls()
    backend.down_below = 0
    assert (project.run().verdicts, suite.calls()) == (
        {"e/task/0": "passed", "e/task/1": "errored"},
        ["0", "more"],
    )


def test_a_dead_judge_halts_the_run_and_the_next_finishes_the_scoring(project, suite):
    suite.agent("return Reply(message + ' long' * 60_000 * (message == '0') + ' end', cost=1)")
    # No replay could stand for these turns.
    talk = ["import random", "await t.send(f'r{random.random()}')"]
    suite.eval(*talk, "t.judge.closed_qa('Good?', on=turn.text)", size=30)
    with JudgeServer() as judge:
        project.write("proveout.toml", judge.toml(requests_per_minute=60_000))
        judge.script(failure(503, headers={"retry-after": "0"}))
        first = project.run("--max-concurrency", "3")
        paid = [call for call in suite.calls() if call.isdigit()]
        assert (first.code, first.result["completion"], paid) == (1, "incomplete", ["0", "1", "2"])
        assert set(owners(first).values()) == {("judge-unreachable", "infrastructure")}
        assert set(owners(project.cli("regrade", "--json")).values()) == {
            ("replay-diverged", "infrastructure")
        }

        judge.script(
            lambda request: openai_completion(verdict(1), usage={"prompt_tokens": len(request.prompt)})
        )
        second = project.run()
        assert max(request.prompt.count(" long") for request in judge.gradings[-30:]) >= 60_000
    assert (second.code, second.result["cost"]) == (0, 54)
    assert not set(paid) & set(suite.calls())
    assert second.attempt("e/task/0")["regraded_from"] == first.attempt("e/task/0")["locator"]
    assert second.result["experiments"][0]["cost"] == 60


def test_waiting_for_the_judge_counts_against_no_timeout(project, suite):
    suite.agent("return message", settings="timeout=1.5")
    suite.eval("t.judge.closed_qa('Good?')", size=6)
    with JudgeServer() as judge:
        project.write("proveout.toml", judge.toml(requests_per_minute=120))
        assert set(project.run().verdicts.values()) == {"passed"}


class Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(503 if int(self.path[1:]) < self.server.down_below else 200)
        self.end_headers()


@pytest.fixture
def backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), Backend, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_no_comparison_or_gate_rests_on_an_outage(project, suite, backend, tmp_path):
    for name in "ab":
        url = f"http://127.0.0.1:{backend.server_port}/"
        suite.agent(
            "import urllib.request",
            f"urllib.request.urlopen({url!r} + message)",
            "return 'ok'",
            name=name,
            version="1",
        )
    suite.eval("t.succeeded()", size=60)

    def compared(*flags):
        done = project.cli("compare", "a", "b", "--fail-on-regression", "--json", *flags)
        return done.code != 0, *(json.loads(done.stdout)[key] for key in ("verdict", "regressed", "outage"))

    backend.down_below = 60
    project.run()
    assert compared() == (True, "unclear", None, {"a": 60, "b": 60, "could_decide": True})
    assert project.run("--min-pass-rate", "0", "--allow-failures").code == 1

    backend.down_below = 0
    project.run("a")
    backend.down_below = 42
    gated = project.run("b", "--min-pass-rate", "0.9", "--allow-failures").result
    assert "not known" in gated["missed_gates"][0]
    assert (gated["experiments"][0]["pass_rate"], gated["experiments"][0]["pass_rate_at_best"]) == (0.3, 1)
    assert compared() == compared("--run") == (True, "unclear", None, {"a": 0, "b": 42, "could_decide": True})
    assert "There is no verdict on b against a" in project.cli("compare", "a", "b").stdout
    project.cli("view", "--out", str(tmp_path / "pages"))
    assert (tmp_path / "pages" / "index.html").read_text().count("its rate may be higher") == 1

    suite.eval("t.succeeded()", "t.succeeded()", size=60)
    project.cli("regrade")
    assert compared() == (True, "unclear", None, {"a": 0, "b": 42, "could_decide": True})

    backend.down_below = 1
    suite.calls()
    project.run("b")
    assert len(suite.calls()) == 42
    assert compared() == (False, "unclear", False, {"a": 0, "b": 1, "could_decide": False})


def test_a_gate_does_not_hold_on_the_old_results_of_a_run_that_halted(project, suite):
    suite.agent("return 'ok'")
    suite.eval("t.succeeded()", size=20)
    baseline = project.run().result["run"]
    suite.agent(
        "from proveout import ExperimentFatalError",
        "if message == '1': raise ExperimentFatalError",
        "return 'ok'",
    )
    project.run("--max-concurrency", "1")
    gate = project.cli("compare", f"x@{baseline}", "x", "--fail-on-regression")
    assert (gate.code, "run only in part" in gate.stderr) == (2, True)
