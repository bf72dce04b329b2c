import asyncio
import os

from proveout import AgentContext, Experiment
from proveout.sandboxes import docker, local

SLEEP = float(os.environ["BENCH_SLEEP"])
WIDTH = int(os.environ.get("BENCH_WIDTH", 0)) or None
# Inspect's containers have no network either.
SANDBOXES = {"": None, "local": local(), "docker": docker(image=os.environ["BENCH_IMAGE"], network=False)}


async def echo(message: str, ctx: AgentContext) -> str:
    if SLEEP:
        await asyncio.sleep(SLEEP)
    return message


experiment = Experiment(agent=echo, sandbox=SANDBOXES[os.environ["BENCH_SANDBOX"]], max_concurrency=WIDTH)
