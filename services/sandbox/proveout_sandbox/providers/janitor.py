"""A process that outlives a killed broker, to prune what it left on a provider.

The dead-man switch ends a sandbox whose guest runs. This is for one that was created and not yet started.
"""

import contextlib
import subprocess
import sys
from collections.abc import Mapping


class Janitor:
    """Prunes a provider's sandboxes if this process ends without dismissing it.

    Until then it is only a waiting shell. Both methods block.
    """

    def __init__(self, provider: str, environ: Mapping[str, str]) -> None:
        prune = [sys.executable, "-m", "proveout_sandbox.prune", provider]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r dismissed || exec "$0" "$@"', *prune],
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
