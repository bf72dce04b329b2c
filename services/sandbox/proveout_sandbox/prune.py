"""`python -m proveout_sandbox.prune PROVIDER`: destroys what a killed broker left. A Janitor runs it."""

import asyncio
import contextlib
import os
import sys

from proveout_sandbox.broker import Broker

# A request that the dead broker had sent may take this long to show.
_SETTLING_TIME = 3.0


async def _prune(provider: str) -> None:
    broker = Broker(os.environ)
    for sweep in range(10):
        with contextlib.suppress(Exception):
            if not await broker.prune(include_kept=False, provider=provider) and sweep:
                break
        await asyncio.sleep(_SETTLING_TIME)
    await broker.close()


if __name__ == "__main__":
    asyncio.run(_prune(sys.argv[1]))
