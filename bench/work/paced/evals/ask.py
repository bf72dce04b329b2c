import os

from proveout import Case, Context, evaluation
from proveout.expect import includes

CASES = [{"input": f"say word{n}", "target": f"word{n}"} for n in range(int(os.environ["BENCH_COUNT"]))]


@evaluation(cases=CASES, tags=["plain"])
async def ask(t: Context, case: Case) -> None:
    turn = await t.send(case["input"])
    t.check(turn.text, includes(case["target"]))


@evaluation(cases=CASES, tags=["judged"], judge="gpt-4o-mini")
async def judged(t: Context, case: Case) -> None:
    await t.send(case["input"])
    t.judge.closed_qa(f"Does it say {case['target']}?")
