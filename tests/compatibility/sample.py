"""A small project that leaves every kind of evidence, and the commands that read it back as JSON."""

import json

from tests.support.otlp import EXPORTER

EVALS = """
    from proveout import evaluation
    from proveout.expect import command_succeeded, includes

    @evaluation(cases=[{"city": "Oslo"}, {"city": "北京"}, {"city": "Lima"}], key="city", tags=["smoke"])
    async def weather(t, case):
        turn = await t.send(f"Weather in {case['city']}?")
        t.check(turn.text, includes(case["city"]))
        t.called_tool("forecast")
        t.score("brevity", 0.5)

    @evaluation
    async def skipped(t):
        t.skip("not today")

    @evaluation
    async def errored(t):
        await t.send("crash")

    @evaluation
    async def files(t):
        await t.sandbox.write("old.txt", "old\\n")
        await t.sandbox.write("kept.txt", "one\\n")
        await t.send("edit")
        t.sandbox.file_changed("kept.txt")
        t.check(await t.sandbox.run(["cat", "new.txt"]), command_succeeded())
        t.judge.closed_qa("Did it say what it did?")
        t.log("Long enough for the evidence to be a blob. " * 200)
"""

AGENT = """
    import asyncio
    from exporter import export
    from proveout import Event, Reply, Usage

    async def answer(message, ctx):
        if message == "crash":
            raise ValueError("the agent broke")
        if message == "edit":
            await ctx.sandbox.shell("rm old.txt; echo two >>kept.txt; echo new >new.txt")
            await asyncio.to_thread(export, ctx, (1, 0, "edit", 0, 1, {"tool": "sh"}))
        text = "No idea." if "Lima" in message and ctx.flags["shy"] else f"Done: {message}"
        events = [Event("action.called", name="forecast", input={}), Event("action.result", output="sun")]
        return Reply(text, events=events, usage=Usage(input=100, cache_read=900, output=20), cost=0.01)
"""

EXPERIMENT = """
    from answering import answer
    from proveout import Experiment
    from proveout.sandboxes import local

    experiment = Experiment(agent=answer, model="m", {settings})
"""

_WITHOUT_SANDBOX = 'evals=["e/weather", "e/skipped", "e/errored"], runs=2'
EXPERIMENTS = {
    "plain/bold": f'flags={{"shy": False}}, {_WITHOUT_SANDBOX}',
    "plain/shy": f'flags={{"shy": True}}, {_WITHOUT_SANDBOX}',
    "boxed": 'flags={"shy": False}, evals=["e/files"], sandbox=local()',
}

READINGS = (
    "runs --json",
    "show --json",
    "show --history --json",
    "show e/files --source --execution --timing --diff --trace --json",
    "compare plain/shy plain/bold --json",
    "export --history --evidence",
)


def write(project, judge_toml=""):
    project.write("proveout.toml", judge_toml)
    project.write("exporter.py", EXPORTER)
    project.write("answering.py", AGENT)
    project.write("evals/e.py", EVALS)
    for name, settings in EXPERIMENTS.items():
        project.write(f"experiments/{name}.py", EXPERIMENT.format(settings=settings))


def read(project, commands=READINGS):
    """Each command's lines of JSON."""
    started = {command: project.start(*command.split()) for command in commands}
    lines = {}
    for command, process in started.items():
        finished = project.finish(process)
        assert finished.stdout, (command, finished)
        lines[command] = [json.loads(line) for line in finished.stdout.splitlines()]
    return lines
