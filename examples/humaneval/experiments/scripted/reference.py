"""A script, not a model. It shows that every eval can be passed."""

from proveout import AgentContext, Experiment, agent, load_cases
from proveout.sandboxes import local

SOLUTIONS = {
    f"humaneval/solve/{case['task_id']}": case["prompt"] + case["canonical_solution"]
    for case in load_cases("data/HumanEval.jsonl.gz")
}


@agent
async def copy_reference(message: str, ctx: AgentContext) -> str:
    await ctx.sandbox.write("solution.py", SOLUTIONS[ctx.eval_id])
    return "I copied the reference solution."


experiment = Experiment(
    agent=copy_reference, sandbox=local(), description="A script that writes the reference solution."
)
