"""Codex. It needs the extra `codex` and OPENAI_API_KEY, and costs money."""

from proveout import Experiment
from proveout.agents import codex
from proveout.sandboxes import local

experiment = Experiment(
    agent=codex(effort="low"),
    model="gpt-5.5",
    sandbox=local(network=False),
    attempt_budget=1.0,
)
