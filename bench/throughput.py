"""10,000 attempts of an echo agent with one substring check, at concurrency 64, stored: beside Inspect AI."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measuring import Measured, measure, peer_python

INSPECT = "inspect-ai==0.3.298"
TARGET = 10
CONCURRENCY = 64

EVALS = """
from proveout import evaluation
from proveout.expect import includes

@evaluation(cases=[{{"input": f"say word{{n}}", "target": f"word{{n}}"}} for n in range({attempts})])
async def echo(t, case):
    turn = await t.send(case["input"])
    t.check(turn.text, includes(case["target"]))
"""

EXPERIMENT = """
from proveout import Experiment, agent

@agent
async def echo(message, ctx):
    return message

experiment = Experiment(agent=echo)
"""

INSPECT_TASK = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import includes
from inspect_ai.solver import solver

@solver
def echo():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", state.input_text)
        return state
    return solve

samples = [Sample(input=f"say word{{n}}", target=f"word{{n}}") for n in range({attempts})]
task = Task(dataset=samples, solver=echo(), scorer=includes())
(log,) = eval(task, model="none", max_samples={concurrency}, display="none")
assert log.results.completed_samples == {attempts}
assert log.results.scores[0].metrics["accuracy"].value == 1
"""


def run_proveout(folder: Path, attempts: int, count: str) -> Measured:
    for name, text in (("evals", EVALS.format(attempts=attempts)), ("experiments", EXPERIMENT)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "echo.py").write_text(text)
    command = [sys.executable, "-m", "proveout", "run", "--json", "--max-concurrency", str(CONCURRENCY)]
    measured = measure(command, folder)
    counts = json.loads(measured.stdout.splitlines()[-1])["counts"]
    if counts[count] != attempts:
        sys.exit(f"expected {attempts} {count}, and got {counts}")
    return measured


def run_inspect(folder: Path, attempts: int) -> Measured:
    folder.mkdir()
    (folder / "task.py").write_text(INSPECT_TASK.format(attempts=attempts, concurrency=CONCURRENCY))
    return measure([peer_python(INSPECT), "task.py"], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attempts", type=int, default=10_000)
    attempts = parser.parse_args().attempts
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(repeat)) for repeat in range(3)]
        ours = sorted(run_proveout(folder, attempts, "passed") for folder in folders)[1]
        reused = sorted(run_proveout(folder, attempts, "reused") for folder in folders)[1]
        theirs = run_inspect(Path(scratch, "inspect"), attempts)
    print(f"{attempts:,} echo attempts at concurrency {CONCURRENCY}; proveout's figures are the median of 3")
    print(f"{'':24}{'wall s':>8}{'per s':>8}{'peak MiB':>10}")
    for name, one in ((INSPECT, theirs), ("proveout", ours), ("proveout, all reused", reused)):
        print(f"{name:24}{one.seconds:8.2f}{attempts / one.seconds:8.0f}{one.peak_mib:10.0f}")
    ratio = theirs.seconds / ours.seconds
    print(f"throughput: {ratio:.1f}x Inspect (target {TARGET}x: {'met' if ratio >= TARGET else 'MISSED'})")


if __name__ == "__main__":
    main()
