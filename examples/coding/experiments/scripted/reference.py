"""A script, not a model. It shows that every task can be passed."""

from proveout import AgentContext, Experiment, agent
from proveout.sandboxes import local


@agent
async def copy_solution(message: str, ctx: AgentContext) -> str:
    await ctx.sandbox.upload(f"tasks/{ctx.eval_id.rpartition('/')[2]}/solution")
    return "I copied the reference solution."


experiment = Experiment(agent=copy_solution, sandbox=local())
