"""HumanEval: finish a Python function so that its hidden tests pass."""

import re

from proveout import Case, Context, evaluation, load_cases
from proveout.expect import command_succeeded

TASK = "Finish the function in solution.py. If you have no tools, reply with the whole file in a code block."


@evaluation(cases=load_cases("data/HumanEval.jsonl.gz"), key="task_id", timeout=120)
async def solve(t: Context, case: Case) -> None:
    await t.sandbox.write("solution.py", case["prompt"])
    turn = await t.send(f"{TASK}\n\n```python\n{case['prompt']}```")
    blocks = re.findall(r"```\w*\n(.*?)```", turn.text, re.DOTALL)
    if blocks and await t.sandbox.read("solution.py") == case["prompt"]:
        await t.sandbox.write("solution.py", blocks[-1])
    # The tests enter the sandbox only now, so the agent never saw them.
    tests = f"from solution import *\n{case['test']}\ncheck({case['entry_point']})\n"
    await t.sandbox.write("check.py", tests)
    t.check(await t.sandbox.run(["python3", "check.py"], timeout=30), command_succeeded())
