import os

from proveout import Case, Context, evaluation
from proveout.expect import includes

COUNT = int(os.environ["BENCH_COUNT"])


@evaluation(cases=[{"word": f"word{n}"} for n in range(COUNT)])
async def commands(t: Context, case: Case) -> None:
    await t.sandbox.write("note.txt", case["word"])
    await t.sandbox.run(["cp", "note.txt", "copy.txt"])
    await t.sandbox.run(["ls"])
    t.check((await t.sandbox.run(["cat", "copy.txt"])).stdout, includes(case["word"]))
