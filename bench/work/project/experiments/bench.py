import asyncio
import os

from proveout import AgentContext, Experiment
from proveout.sandboxes import docker, local

SLEEP = float(os.environ["BENCH_SLEEP"])
SANDBOXES = {"": None, "local": local(), "docker": docker(image=os.environ["BENCH_IMAGE"])}


async def echo(message: str, ctx: AgentContext) -> str:
    if SLEEP:
        await asyncio.sleep(SLEEP)
    return message


experiment = Experiment(agent=echo, sandbox=SANDBOXES[os.environ["BENCH_SANDBOX"]])
