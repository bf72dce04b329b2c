"""Answers that are asked for once, however many wait for them, and that stay good for a minute."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from proveout_common.rpc.faults import Fault
from proveout_sandbox import faults

_Answer = TypeVar("_Answer")
_GOOD_FOR = 60.0


class Recent(Generic[_Answer]):
    def __init__(self) -> None:
        self._asked: dict[Hashable, asyncio.Task[_Answer]] = {}
        self._answers: dict[Hashable, tuple[float, _Answer]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, _Answer]]) -> _Answer:
        if key in self._answers and time.monotonic() < self._answers[key][0]:
            return self._answers[key][1]
        if key not in self._asked:
            self._asked[key] = asyncio.create_task(ask())
            self._asked[key].add_done_callback(lambda _: self._settle(key))
        try:
            return await asyncio.shield(self._asked[key])
        except Fault as fault:
            raise faults.again(fault) from None

    def forget(self, key: Hashable) -> None:
        self._answers.pop(key, None)

    async def close(self) -> None:
        for task in self._asked.values():
            task.cancel()
        await asyncio.gather(*self._asked.values(), return_exceptions=True)

    def _settle(self, key: Hashable) -> None:
        task = self._asked.pop(key)
        if not task.cancelled() and not task.exception():
            self._answers[key] = time.monotonic() + _GOOD_FOR, task.result()
