"""A script, not a model. It shows that no task is passed by doing nothing."""

from proveout import Experiment, agent
from proveout.sandboxes import local


@agent
async def idle(message: str) -> str:
    return "Done."


experiment = Experiment(agent=idle, sandbox=local())
