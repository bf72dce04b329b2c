import pytest


def test_a_failure_without_the_setups_state_is_not_blamed_on_the_agent(project, write, journal):
    write(
        "evals/e.py",
        """
        @evaluation
        async def crashes(t):
            import ctypes
            ctypes.string_at(0)

        @evaluation
        async def needs_the_setup(t):
            t.check((await t.send("well?")).text, equals("ready"))

        @evaluation
        async def needs_nothing(t):
            assert (await t.send("well?")).text
        """,
    )
    write(
        "experiments/x.py",
        """
        STATE = {}

        def prepare():
            note("setup")
            STATE["server"] = "ready"

        async def talk(message, ctx):
            return STATE.get("server", "missing")

        experiment = Experiment(agent=talk, setup=prepare, max_concurrency=1)
        """,
    )
    run = project.run()

    crash = run.attempt("e/crashes")["error"]
    assert crash["code"] == "worker-crashed"
    assert 'e.py", line 11 in crashes' in crash["message"]
    assert "_worker" not in crash["message"]
    assert run.attempt("e/needs_the_setup")["error"]["code"] == "setup-lost"
    assert run.verdicts["e/needs_nothing"] == "passed"
    assert journal.lines == ["setup"]

    assert project.run("x", "e/needs_the_setup").verdicts == {"e/needs_the_setup": "passed"}
    # To keep the passes of that worker, and draw its failures again, would tilt the results.
    assert not project.run("x", "e/needs_nothing").attempts[0]["reused"]


@pytest.mark.parametrize(("deaths", "verdicts"), [(2, ["errored", "passed"]), (3, ["errored", "errored"])])
def test_a_new_worker_that_dies_while_loading_is_started_three_times(project, write, deaths, verdicts):
    write(
        "evals/e.py",
        f"""
        with open("loads", "ab", buffering=0) as loads:
            loads.write(b".")
            if 1 < loads.tell() <= 1 + {deaths}:
                os.kill(os.getpid(), 9)

        @evaluation(cases=[{{"fatal": True}}, {{"fatal": False}}])
        async def ask(t, case):
            if case["fatal"]:
                os.kill(os.getpid(), 9)
            assert (await t.send("well?")).text
        """,
    )
    write("experiments/x.py", "experiment = Experiment(agent=lambda message, ctx: 'yes', max_concurrency=1)")

    run = project.run()

    assert [attempt["verdict"] for attempt in run.attempts] == verdicts
    assert ("dispatch-halted" in {warning["code"] for warning in run.warnings}) == (deaths == 3)
