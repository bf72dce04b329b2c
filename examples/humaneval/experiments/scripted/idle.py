"""A script, not a model. It shows that no eval passes by itself."""

from proveout import AgentContext, Experiment, agent
from proveout.sandboxes import local


@agent
async def do_nothing(message: str, ctx: AgentContext) -> str:
    return "I changed nothing."


experiment = Experiment(agent=do_nothing, sandbox=local(), description="A script that does nothing.")
