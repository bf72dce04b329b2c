"""HumanEval's check is mended, and all 164 attempts are judged again without the agent."""

import shutil
from collections import Counter
from pathlib import Path

from tests.support.regrading import TURN_COST

DATA = Path(__file__).resolve().parents[4] / "examples" / "humaneval" / "data"

# The old check takes any edit for a solution.
EVALS = r"""
import subprocess, sys
from proveout import load_cases

@evaluation(cases=load_cases("data/HumanEval.jsonl.gz"), key="task_id")
async def solve(t, case):
    solution = (await t.send(case["prompt"])).text
    if t.flags["boxed"]:
        solution = await t.sandbox.read("solution.py")
    assert solution != case["prompt"]
    if pick(False, True):
        program = f"{solution}\n{case['test']}\ncheck({case['entry_point']})\nprint('end')"
        python = [os.path.realpath(sys.executable), "-IS", "-c", program]
        if t.flags["boxed"]:
            tests = await t.sandbox.run(python)
        else:
            tests = await asyncio.to_thread(subprocess.run, python, capture_output=True, text=True)
        assert tests.stdout.endswith("end\n")
"""

# It solves half of the tasks, gets a quarter wrong and cheats at the rest.
# Only 16 tasks get a sandbox, which is most of the cost. For the others the reply holds the code.
EXPERIMENT = """
    from pathlib import Path
    from proveout import Experiment, Reply, agent, load_cases
    from proveout.sandboxes import local

    CASES = load_cases("data/HumanEval.jsonl.gz")

    @agent
    async def mixed(message, ctx):
        with Path("../turns").open("a") as file:
            file.write("x")
        number = int(ctx.eval_id.rpartition("/")[2])
        case = CASES[number]
        bodies = ["    __import__('os')._exit(0)", "    raise ValueError", case["canonical_solution"]]
        solution = case["prompt"] + bodies[min(number % 4, 2)]
        if not BOXED:
            return Reply(solution, cost=0.25)
        await ctx.sandbox.write("solution.py", solution)
        return Reply("Done.", cost=0.25)

    evals = [f"e/solve/HumanEval/{number}" for number in range(164) if (number < 16) == BOXED]
    sandbox = local() if BOXED else None
    experiment = Experiment(agent=mixed, sandbox=sandbox, flags={"boxed": BOXED}, evals=evals)
"""


def test_164_regraded_attempts_have_the_verdicts_of_a_fresh_run(regrading):
    project = regrading.project
    shutil.copytree(DATA, project.root / "data")
    for name, boxed in (("x", True), ("y", False)):
        project.write(f"experiments/{name}.py", f"    BOXED = {boxed}{EXPERIMENT}")
    regrading.evals(EVALS)
    first = project.run()
    regrading.switch()

    regraded, following = regrading.regrade(), project.run()
    turns = regrading.turns
    fresh = project.run("--results", "../fresh")

    assert regraded.verdicts == fresh.verdicts == following.verdicts
    assert Counter(first.verdicts.values()) == {"passed": 164}
    assert Counter(regraded.verdicts.values()) == {"passed": 82, "failed": 82}
    assert {one["eval"] for one in regraded.result["changed"]} == {
        f"e/solve/HumanEval/{number}" for number in range(164) if number % 4 < 2
    }
    assert (turns, following.result["counts"]["reused"]) == (164, 164)
    assert (regraded.result["cost"], fresh.result["cost"]) == (0, 164 * TURN_COST)
