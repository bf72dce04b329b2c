"""The benchmarks' work in Inspect AI: `with_inspect.py WORK COUNT CONCURRENCY SANDBOX`."""

import sys
from pathlib import Path

from humaneval_programs import programs
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

work, count, concurrency, box = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]


async def echo(text):
    return text


async def commands(text):
    await sandbox().write_file("note.txt", text)
    await sandbox().exec(["cp", "note.txt", "copy.txt"])
    await sandbox().exec(["ls"])
    return (await sandbox().exec(["cat", "copy.txt"])).stdout


async def humaneval(text):
    await sandbox().write_file("check.py", text)
    return "passed" if (await sandbox().exec(["python3", "check.py"])).success else "failed"


@solver
def scripted():
    answer = {"echo": echo, "commands": commands, "humaneval": humaneval}[work]

    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", await answer(state.input_text))
        return state

    return solve


if work == "humaneval":
    samples = [Sample(input=program, target="passed") for program in programs(count)]
else:
    samples = [Sample(input=f"say word{n}", target=f"word{n}") for n in range(count)]
spec = ("docker", str(Path("compose.yaml").resolve())) if box == "docker" else box or None
task = Task(dataset=samples, solver=scripted(), scorer=includes(), sandbox=spec)
# By default it runs only as many commands at once as there are cores.
limits = {"max_samples": concurrency, "max_subprocesses": concurrency}
limits["max_sandboxes"] = concurrency if box == "docker" else None
(log,) = eval(task, model="none", display="none", **limits)
assert log.results and log.results.completed_samples == count, log.error
assert log.results.scores[0].metrics["accuracy"].value == 1
