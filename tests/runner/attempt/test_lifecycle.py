import pytest
import zstandard

PHASES = [
    "sandbox.queue",
    "sandbox.create",
    "sandbox.setup",
    "ledger.baseline",
    "eval.setup",
    "agent.setup",
    "tracing",
    "eval.run",
    "agent.run",
    "diff",
    "scoring",
    "teardown",
]


def test_phases_come_in_order_and_teardown_runs_on_every_path(project, write, journal):
    write(
        "evals/e.py",
        """
        async def before(t):
            await t.sandbox.write("set-up", "")

        async def after(t):
            note(t.eval_id, await t.sandbox.exists("set-up"))
            if t.eval_id.endswith("untidy"):
                raise RuntimeError("the mop broke")

        @evaluation(cases=[{"k": k} for k in ("passes", "raises", "hangs", "untidy")], key="k",
                    setup=before, teardown=after, timeout=5)
        async def go(t, case):
            t.check((await t.send(case["k"])).text, includes("fine"))
        """,
    )
    write(
        "experiments/x.py",
        """
        async def talk(message, ctx):
            if message == "raises":
                raise ValueError("no")
            await asyncio.sleep(999 * (message == "hangs"))
            return "fine"

        experiment = Experiment(agent=talk, sandbox=local(setup="echo ready"))
        """,
    )
    run = project.run()

    assert run.verdicts == {
        "e/go/passes": "passed",
        "e/go/raises": "errored",
        "e/go/hangs": "errored",
        "e/go/untidy": "passed",
    }
    assert sorted(journal.lines) == [f"{name} True" for name in sorted(run.verdicts)]
    assert [(one["code"], "the mop broke" in one["message"]) for one in run.warnings] == [
        ("teardown-failed", True)
    ]
    assert run.attempt("e/go/raises")["error"]["phase"] == "agent.run"
    shown = project.show(run.attempt("e/go/passes"))
    assert [phase["name"] for phase in shown["timing"]] == PHASES
    assert shown["commands"][0]["stdout"] == "ready\n"


def test_a_timeout_kills_the_agent_first_and_keeps_what_it_did_and_spent(project, write):
    write(
        "evals/e.py",
        """
        async def watch(t):
            sizes = await t.sandbox.shell("wc -c < out; sleep 0.3; wc -c < out")
            t.log("sizes " + " ".join(sizes.stdout.split()))

        @evaluation(cases=[{}] * 2, teardown=watch)
        async def slow(t, case):
            await t.send("go")
        """,
    )
    write(
        "experiments/x.py",
        """
        async def scribble(message, ctx):
            for step in range(30):
                ctx.progress(f"step {step}")
            ctx.report(cost=2.0)
            writer = "while :; do echo x >> out; sleep 0.01; done"
            await ctx.sandbox.shell(f"(setsid sh -c '{writer}' &); echo hi; sleep 99")

        experiment = Experiment(agent=scribble, sandbox=local(), timeout=4, budget=1, max_concurrency=1)
        """,
    )
    run = project.run()

    (attempt,) = run.attempts
    assert (attempt["error"]["code"], attempt["error"]["phase"]) == ("timeout", "agent.run")
    assert attempt["error"]["progress"] == [f"step {step}" for step in range(10, 30)]
    assert attempt["cost"] == 2.0
    assert (run.result["completion"], run.result["unstarted"]) == ("incomplete", 1)
    shown = project.show(attempt)
    assert shown["commands"][0]["stdout"] == "hi\n"
    (file,) = shown["files"]
    assert f"sizes {file['size']} {file['size']}" in shown["log"]


@pytest.mark.parametrize(
    ("flag", "experiment", "evaluation", "expected"),
    [(0.1, 0.2, 0.3, 0.1), (None, 0.2, 0.3, 0.2), (None, None, 0.3, 0.3), (None, None, None, 0.4)],
)
def test_the_nearest_timeout_wins(project, write, flag, experiment, evaluation, expected):
    project.write("proveout.toml", "timeout = 0.4")
    write("evals/e.py", f"@evaluation(timeout={evaluation})\nasync def e(t): await asyncio.sleep(99)")
    write("experiments/x.py", f"experiment = Experiment(agent=lambda m, ctx: m, timeout={experiment})")

    (attempt,) = project.run(*(["--timeout", str(flag)] if flag else [])).attempts

    assert f"after {expected} s" in attempt["error"]["message"]


def test_a_turn_that_raised_is_errored_even_if_the_eval_catches_it(project, write):
    write(
        "evals/e.py",
        """
        @evaluation
        async def hides(t):
            try:
                await t.send("go")
            except Exception:
                t.check(1, equals(1))
        """,
    )
    write("experiments/x.py", "experiment = Experiment(agent=lambda m, ctx: 1 / 0)")

    assert project.run().attempt("e/hides")["error"]["code"] == "agent-raised"


def test_an_eval_may_give_up_on_a_turn_and_go_on(project, write):
    write(
        "evals/e.py",
        """
        @evaluation
        async def impatient(t):
            slow = asyncio.ensure_future(t.send("slow"))
            await until("writing")
            slow.cancel()
            await asyncio.wait([slow])
            await t.sandbox.write("by-the-eval", "")
            t.check((await t.send("quick")).text, equals("done"))
        """,
    )
    write(
        "experiments/x.py",
        """
        async def work(message, ctx):
            await ctx.sandbox.write(message, "")
            give("writing")
            await asyncio.sleep(999 * (message == "slow"))
            return "done"

        experiment = Experiment(agent=work, sandbox=local())
        """,
    )
    (attempt,) = project.run().attempts

    assert attempt["verdict"] == "passed"
    assert [file["path"] for file in project.show(attempt)["files"]] == ["quick", "slow"]


def test_a_command_agent_replies_on_stdout_and_its_crash_is_an_error(project, write):
    write(
        "evals/e.py",
        """
        @evaluation(cases=[{"say": "hello $(id) 'x'"}, {"say": "crash"}])
        async def talk(t, case):
            t.check((await t.send(case["say"])).text, equals(case["say"] + " m"))
        """,
    )
    write(
        "experiments/x.py",
        """
        script = 'm=$(cat); [ "$m" = crash ] && { echo ouch >&2; exit 3; }; echo "$m $PROVEOUT_MODEL"'
        experiment = Experiment(agent=command(["sh", "-c", script]), model="m", sandbox=local())
        """,
    )
    run = project.run()

    assert run.verdicts == {"e/talk/0": "passed", "e/talk/1": "errored"}
    error = run.attempt("e/talk/1")["error"]
    assert error["code"] == "agent-exited"
    assert "code 3" in error["message"] and "ouch" in error["message"]


def test_a_failed_sandbox_setup_is_an_error_before_the_agent_is_paid(project, write, journal, echo_evals):
    echo_evals(1)
    write(
        "experiments/x.py",
        'experiment = Experiment(agent=lambda m, ctx: note("paid"), sandbox=local(setup="echo no; exit 4"))',
    )
    (attempt,) = project.run().attempts

    assert (attempt["error"]["code"], attempt["error"]["phase"]) == ("sandbox-setup-failed", "sandbox.setup")
    assert attempt["error"]["message"].endswith("output:\nno")
    assert journal.lines == []


def test_turns_are_retried_only_when_the_agent_had_not_begun(project, write, journal):
    write(
        "evals/e.py",
        """
        @evaluation(cases=[{"k": k} for k in ("recovers", "never", "midway", "spent", "plain")], key="k")
        async def one(t, case):
            t.check((await t.send(case["k"])).text, equals("ok"))

        @evaluation
        async def many(t):
            for _ in range(3):
                await t.send("thrice")
        """,
    )
    write(
        "experiments/x.py",
        """
        async def flaky(message, ctx):
            note(message)
            tries = ctx.state["tries"] = ctx.state.get("tries", 0) + 1
            if message == "midway":
                await ctx.sandbox.write("half-done", "")
                raise ConnectionRefusedError()
            if message == "spent":
                ctx.report(cost=1.0)
            if message == "plain":
                raise ValueError("no")
            if (message, tries % 4) in (("recovers", 3), ("thrice", 0)):
                return "ok"
            raise RetryableError("busy", retry_after=0.01)

        experiment = Experiment(agent=flaky, sandbox=local())
        """,
    )
    run = project.run()

    calls = {message: journal.lines.count(message) for message in journal.lines}
    assert calls == {"recovers": 3, "never": 4, "midway": 1, "spent": 1, "plain": 1, "thrice": 3 + 8}
    assert [name for name, verdict in run.verdicts.items() if verdict != "errored"] == ["e/one/recovers"]
    assert len(project.show(run.attempt("e/one/recovers"))["turns"]) == 1


def test_a_secret_that_the_eval_spells_out_is_masked_in_its_stored_source(project, write):
    write(
        "evals/e.py",
        """
        @evaluation
        async def connects(t):
            assert await t.sandbox.run(["true"], env={"DB_PASSWORD": "correct-horse-battery"})
        """,
    )
    write("experiments/x.py", "experiment = Experiment(agent=lambda m, ctx: m, sandbox=local())")

    project.run()

    (source,) = (zstandard.decompress(path.read_bytes()) for path in project.root.glob(".proveout/blobs/*/*"))
    assert b"DB_PASSWORD" in source and b"correct-horse" not in source
