"""Claude Code. It needs the extra `claude-code` and ANTHROPIC_API_KEY, and costs money."""

from proveout import Experiment
from proveout.agents import claude_code
from proveout.sandboxes import local

experiment = Experiment(
    agent=claude_code(),
    model="claude-sonnet-4-5",
    sandbox=local(network=False),
    attempt_budget=1.0,
)
