import pytest

from tests.support.checkouts import Checkout


@pytest.fixture
def echo(project):
    """A project whose agent repeats its message. It notes each call in `calls`, and waits if told "wait"."""
    project.write(
        "experiments/echo.py",
        """
        import asyncio
        import os

        from proveout import Experiment, Reply


        async def echo(message, ctx):
            print("noise from the agent")
            calls = os.open("calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(calls, f"{ctx.eval_id}\\n".encode())
            os.close(calls)
            if message == "wait":
                ctx.progress("thinking hard")
                while not os.access("release", os.F_OK):
                    await asyncio.sleep(0.02)
            return Reply(message, cost=0.25)


        experiment = Experiment(agent=echo, description="Repeats the message.")
        """,
    )
    project.write(
        "evals/quick.py",
        """
        from proveout import evaluation
        from proveout.expect import includes


        @evaluation(tags=["smoke"])
        async def good(t):
            t.check((await t.send("sunny")).text, includes("sunny"))


        @evaluation
        async def bad(t):
            t.check((await t.send("rain")).text, includes("sunny"))
        """,
    )
    calls = project.root / "calls"
    project.calls = lambda: calls.read_text().split() if calls.exists() else []
    return project


@pytest.fixture
def slow(echo):
    """The same project with one more eval, which ends when the file `release` exists."""
    echo.write(
        "evals/slow.py",
        """
        from proveout import evaluation


        @evaluation
        async def waits(t):
            await t.send("wait")
            t.succeeded()
        """,
    )
    return echo


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout").mkdir()
    return Checkout(tmp_path / "checkout")
