"""The paced work in Inspect AI, with default settings: `paced_with_inspect.py COUNT`. Prints its passes."""

import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate

samples = [Sample(input=f"say word{n}", target=f"word{n}") for n in range(int(sys.argv[1]))]
task = Task(dataset=samples, solver=generate(), scorer=includes())
(log,) = eval(task, model="openai/gpt-4o", display="none", fail_on_error=False)
print(sum(not sample.error and sample.scores["includes"].value == "C" for sample in log.samples))
