import os

from proveout import Case, Context, evaluation
from proveout.expect import includes

COUNT = int(os.environ["BENCH_COUNT"])


@evaluation(cases=[{"input": f"say word{n}", "target": f"word{n}"} for n in range(COUNT)])
async def echo(t: Context, case: Case) -> None:
    turn = await t.send(case["input"])
    t.check(turn.text, includes(case["target"]))
