"""The echo work in pydantic-evals: `with_pydantic_evals.py COUNT CONCURRENCY`."""

import sys

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

count, concurrency = map(int, sys.argv[1:])


async def echo(text):
    return text


cases = [
    Case(name=str(n), inputs=f"say word{n}", evaluators=[Contains(value=f"word{n}")]) for n in range(count)
]
report = Dataset(name="echo", cases=cases).evaluate_sync(echo, max_concurrency=concurrency, progress=False)
assert sum(result.value for case in report.cases for result in case.assertions.values()) == count
