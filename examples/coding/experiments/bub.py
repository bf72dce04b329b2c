"""bub. It needs `bub` on your PATH and OPENAI_API_KEY, and costs money."""

import shutil

from proveout import Experiment
from proveout.agents import bub
from proveout.sandboxes import local

experiment = Experiment(
    agent=bub(binary=shutil.which("bub")),
    model="gpt-5.5",
    sandbox=local(network=False),
    attempt_budget=1.0,
)
