"""An agent that runs a program on this machine must not go on spending after its attempt has timed out."""

import pytest

from tests.support.suites import suite_of

WAYS = ("plain", "streamed", "in_a_thread", "blocking", "awaited")

AGENT = """
    import asyncio, subprocess, time
    from pathlib import Path

    import psutil
    from proveout import Experiment

    SHARED = []

    def program(way):
        return ["sh", "-c", f"sleep 999 & echo $! > {way}.pid; wait"]

    async def in_async_code(way):
        if way == "in_a_thread":
            await asyncio.to_thread(subprocess.run, program(way))
        elif way == "blocking":
            subprocess.run(program(way))
        else:
            await (await asyncio.create_subprocess_exec(*program(way))).wait()

    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def talk(way, ctx):
        if way == "shares":
            SHARED.append(subprocess.Popen(["sleep", "999"]))
            return "started"
        if way == "shared":
            return str(SHARED[0].poll() is None)
        if way.startswith("gone "):
            pid, deadline = int(Path(f"{way[5:]}.pid").read_text()), time.monotonic() + 10
            while is_alive(pid) and time.monotonic() < deadline:
                time.sleep(0.02)
            return str(not is_alive(pid))
        if way == "plain":
            return subprocess.run(program(way), capture_output=True).stdout
        if way == "streamed":
            return list(subprocess.Popen(program(way), stdout=subprocess.PIPE).stdout)
        return in_async_code(way)

    experiment = Experiment(agent=talk, max_concurrency=1)
"""

EVALS = f"""
    from proveout import evaluation

    WAYS = [{{"way": way}} for way in {WAYS}]

    @evaluation
    async def a_shares(t):
        assert (await t.send("shares")).text == "started"

    @evaluation(cases=WAYS, key="way", timeout=2)
    async def b_hangs(t, case):
        await t.send(case["way"])

    @evaluation(cases=WAYS, key="way")
    async def c_gone(t, case):
        assert (await t.send("gone " + case["way"])).text == "True"

    @evaluation
    async def d_shared(t):
        assert (await t.send("shared")).text == "True"
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    with suite_of(
        tmp_path_factory.mktemp("children"), {"evals/e.py": EVALS, "experiments/x.py": AGENT}
    ) as run:
        yield run


@pytest.mark.parametrize("way", WAYS)
def test_a_timeout_ends_the_program_that_the_agent_ran_and_its_children(suite, way):
    assert suite.outcome(f"b_hangs/{way}") == "timeout"
    suite.passes(f"c_gone/{way}")


def test_a_process_from_a_turn_that_ended_in_time_lives_on(suite):
    suite.passes("d_shared")
