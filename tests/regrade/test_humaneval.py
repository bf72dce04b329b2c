"""HumanEval's check is mended, and all 164 attempts are judged again without the agent."""

import shutil
from collections import Counter
from pathlib import Path

from tests.support.regrading import TURN_COST

DATA = Path(__file__).resolve().parents[2] / "examples" / "humaneval" / "data"

# The old check takes any edit for a solution.
EVALS = r"""
import sys
from proveout import load_cases

@evaluation(cases=load_cases("data/HumanEval.jsonl.gz"), key="task_id")
async def solve(t, case):
    await t.sandbox.write("solution.py", case["prompt"])
    await t.send("Finish the function in solution.py.")
    solution = await t.sandbox.read("solution.py")
    assert solution != case["prompt"]
    if pick(False, True):
        program = f"{solution}\n{case['test']}\ncheck({case['entry_point']})\nprint('end')"
        tests = await t.sandbox.run([os.path.realpath(sys.executable), "-IS", "-"], stdin=program)
        assert tests.stdout.endswith("end\n")
"""

# It solves half of the tasks, gets a quarter wrong and cheats at the rest.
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
        await ctx.sandbox.write("solution.py", case["prompt"] + bodies[min(number % 4, 2)])
        return Reply("Done.", cost=0.25)

    experiment = Experiment(agent=mixed, sandbox=local())
"""


def test_164_regraded_attempts_have_the_verdicts_of_a_fresh_run(regrading):
    project = regrading.project
    shutil.copytree(DATA, project.root / "data")
    project.write("experiments/x.py", EXPERIMENT)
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
