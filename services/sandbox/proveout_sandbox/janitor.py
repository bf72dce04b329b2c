"""A process that outlives a killed broker, to prune what it left on a provider.

The dead-man switch ends a sandbox whose guest runs. This is for one that was created and not yet started.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping

from proveout_sandbox.broker import Broker

# A request that the dead broker had sent may take this long to show.
_SETTLING_TIME = 3.0


class Janitor:
    """Prunes a provider's sandboxes if this process ends without dismissing it.

    Until then it is only a waiting shell. Both methods block.
    """

    def __init__(self, provider: str, environ: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                'read -r dismissed || exec "$0" "$@"',
                sys.executable,
                "-m",
                __name__,
                provider,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environ,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(b"\n", timeout=5)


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
