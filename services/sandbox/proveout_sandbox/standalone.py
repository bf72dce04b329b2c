"""The broker as a process of its own."""

import asyncio
from collections.abc import Mapping

from proveout_common.host.logs import log
from proveout_common.rpc.faults import as_fault
from proveout_common.serving.allowances import Allowances
from proveout_common.serving.metrics import Reading
from proveout_common.serving.process import Offer
from proveout_sandbox.confinement import ConfinedBroker
from proveout_sandbox.service import SandboxService

_SWEEP_INTERVAL = 60.0


def offer(environ: Mapping[str, str]) -> Offer:
    service = _ServedBroker(environ)
    held = Reading("proveout_sandboxes", "Sandboxes that this replica holds.", lambda: service.broker.held)
    return Offer([service], new_work=("Prepare", "Open"), readings=[held])


class _ServedBroker(SandboxService):
    """The service with a periodic sweep, since it outlives many runs and other replicas."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        allowances = Allowances("sandbox", environ)
        self.broker = ConfinedBroker(environ, allowances)
        super().__init__(environ, broker=self.broker, allowances=allowances)
        self._sweeping = asyncio.create_task(self._sweep())

    async def close(self) -> None:
        self._sweeping.cancel()
        await super().close()

    async def _sweep(self) -> None:
        while True:
            try:
                await self.broker.sweep()
            except Exception as error:
                log().warning("orphans not destroyed", error=str(as_fault(error)))
            await asyncio.sleep(_SWEEP_INTERVAL)
