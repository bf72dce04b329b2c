"""HumanEval: finish a Python function so that its hidden tests pass."""

from proveout import Case, Context, evaluation, load_cases
from proveout.expect import command_succeeded


@evaluation(cases=load_cases("data/HumanEval.jsonl.gz"), key="task_id", timeout=120)
async def solve(t: Context, case: Case) -> None:
    await t.sandbox.write("solution.py", case["prompt"])
    await t.send("Finish the function in solution.py.")
    # The tests enter the sandbox only now, so the agent never saw them.
    tests = f"from solution import *\n{case['test']}\ncheck({case['entry_point']})\n"
    await t.sandbox.write("check.py", tests)
    t.check(await t.sandbox.run(["python3", "check.py"], timeout=30), command_succeeded())
