"""A real model on the same evals. This one costs money.

Put OPENAI_API_KEY in .env, and OPENAI_BASE_URL and MODEL too if you want others. Then:

    proveout run model humaneval/solve/HumanEval/0
"""

import os

from proveout import Experiment
from proveout.agents import chat
from proveout.sandboxes import local

experiment = Experiment(
    agent=chat(base_url=os.environ.get("OPENAI_BASE_URL") or None, api="openai"),
    model=os.environ.get("MODEL", "gpt-5-mini"),
    sandbox=local(network=False),
    budget=2.0,
    description="A real model, asked once for each task.",
)
