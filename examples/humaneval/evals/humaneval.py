"""HumanEval: finish a Python function so that its hidden tests pass."""

import re

from proveout import Case, Context, evaluation, load_cases
from proveout.expect import command_succeeded

TASK = "Finish the function in solution.py. If you have no tools, reply with the whole file in a code block."


@evaluation(
    cases=load_cases("data/HumanEval.jsonl.gz"),
    key="task_id",
    timeout=120,
    reference=lambda case: {"solution.py": case["prompt"] + case["canonical_solution"]},
)
async def solve(t: Context, case: Case) -> None:
    await t.sandbox.write("solution.py", case["prompt"])
    turn = await t.send(f"{TASK}\n\n```python\n{case['prompt']}```")
    blocks = re.findall(r"```\w*\n(.*?)```", turn.text, re.DOTALL)
    edited = await t.sandbox.read("solution.py", default="") != case["prompt"]
    if not (edited or blocks):
        # An assert that held would be unavailable after a reply that was cut off behind its code.
        raise AssertionError("solution.py is unchanged, and the reply has no code")
    # The tests run in a fresh sandbox, which gets nothing of the agent's but solution.py.
    async with t.verifier(paths=["solution.py"]) as box:
        if not edited:
            await box.write("solution.py", blocks[-1])
        await box.upload("check.py")
        command = ["python3", "-I", "check.py", case["entry_point"]]
        tests = await box.run(command, stdin=f"{case['prompt']}\n{case['test']}", timeout=30)
    t.check(tests, command_succeeded())
