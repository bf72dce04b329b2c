"""Gives each attempt a trace of its own."""

import random
from collections.abc import Callable

from proveout_protos.model_pb2 import Evidence, TunnelFrame


class TraceRouter:
    def __init__(self) -> None:
        self._random = random.Random()
        self._prefix = f"{self._random.getrandbits(48) | 1:012x}"

    def open(self) -> "AttemptTraces":
        return AttemptTraces(f"{self._prefix}{self._random.getrandbits(80):020x}")

    async def listen(self, address: str) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        pass


class AttemptTraces:
    def __init__(self, trace_id: str) -> None:
        self.traceparent = f"00-{trace_id}-{trace_id[16:]}-01"
        self.in_use = False

    def expect(self) -> None:
        self.in_use = True

    def feed(self, origin: str, frame: TunnelFrame, reply: Callable[[TunnelFrame], None]) -> None:
        reply(TunnelFrame(connection=frame.connection, end=True))

    async def finish(self, evidence: Evidence, mask: Callable[[str], str] = str) -> None:
        pass

    def close(self) -> None:
        pass
