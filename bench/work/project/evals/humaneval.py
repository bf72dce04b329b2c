import os

from proveout import Case, Context, evaluation, load_cases
from proveout.expect import command_succeeded

CASES = load_cases(os.environ["BENCH_HUMANEVAL"])[: int(os.environ["BENCH_COUNT"])]


@evaluation(cases=CASES, key="task_id")
async def solve(t: Context, case: Case) -> None:
    turn = await t.send(case["prompt"] + case["canonical_solution"])
    await t.sandbox.write("check.py", f"{turn.text}\n{case['test']}\ncheck({case['entry_point']})\n")
    t.check(await t.sandbox.run(["python3", "check.py"]), command_succeeded())
