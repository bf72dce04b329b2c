"""Keeps a machine's end a short term ahead, so that it is billed only while its broker holds it."""

import asyncio
import contextlib
from collections.abc import Callable

from proveout_sandbox.providers.cloud.service import Machine, Trouble

_RENEWALS_PER_TERM = 4


class Renewal:
    def __init__(self, machine: Machine, term: float, explain: Callable[[Exception], Trouble]) -> None:
        # Why the last renewal failed, if it did while the machine still ran.
        self.failure: Trouble | None = None
        self._explain = explain
        self._stopping = asyncio.Event()
        self._task = asyncio.create_task(self._renew(machine, term))

    async def stop(self) -> None:
        """Lets a request finish, since one that arrived late would undo a longer lifetime."""
        self._stopping.set()
        await asyncio.wait([self._task])

    async def _renew(self, machine: Machine, term: float) -> None:
        interval = term / _RENEWALS_PER_TERM
        while not await self._stops_within(interval / 4 if self.failure else interval):
            try:
                async with asyncio.timeout(interval):
                    await machine.live_for(term)
                self.failure = None
            except Exception as error:
                if not (trouble := self._explain(error)).is_gone:
                    self.failure = trouble

    async def _stops_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
        return self._stopping.is_set()
