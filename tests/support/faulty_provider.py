"""A plug-in provider that wraps a real one and fails where a test tells it to."""

import asyncio
from collections import defaultdict, deque
from dataclasses import replace

from proveout_protos.guest_pb2 import HostFrame
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.providers import load_provider


class Plan:
    def __init__(self, real):
        self.real = real
        self.max_creating = 8
        # By step, what its next calls do: raise an exception, or wait for an event.
        self.troubles = defaultdict(deque)
        self.calls = []
        self.streams = {}

    async def step(self, name, sandbox_id):
        self.calls.append((name, sandbox_id))
        if self.troubles[name]:
            trouble = self.troubles[name].popleft()
            if isinstance(trouble, Exception):
                raise trouble
            await trouble.wait()

    def ids(self, step):
        return [sandbox_id for name, sandbox_id in self.calls if name == step]


PLANS = []


def install(folder, monkeypatch, real):
    """Registers the provider as "faulty", the way a package from outside would."""
    metadata = folder / "faulty-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[proveout.sandbox_providers]\nfaulty = {__name__}:FaultyProvider\nbroken = {__name__}:Missing\n"
    )
    monkeypatch.syspath_prepend(folder)
    PLANS[:] = [Plan(real)]
    return PLANS[0]


class FaultyProvider:
    def __init__(self, environ):
        (self.plan,) = PLANS
        self.real = load_provider(self.plan.real, environ)
        self.max_creating = self.plan.max_creating

    def __getattr__(self, name):
        return getattr(self.real, name)

    async def create(self, sandbox):
        await self.plan.step("create", sandbox.id)
        settings = SandboxSettings()
        settings.CopyFrom(sandbox.settings)
        settings.provider = self.plan.real
        start = await self.real.create(replace(sandbox, settings=settings))
        await self.plan.step("created", sandbox.id)
        return start

    async def connect(self, sandbox_id):
        await self.plan.step("connect", sandbox_id)
        self.plan.streams[sandbox_id] = TamperedStream(await self.real.connect(sandbox_id))
        return self.plan.streams[sandbox_id]

    async def destroy(self, sandbox_id):
        await self.plan.step("destroy", sandbox_id)
        await self.real.destroy(sandbox_id)


def framed(frame):
    encoded = frame.SerializeToString()
    return len(encoded).to_bytes(4) + encoded


class TamperedStream:
    """A guest's real stream, except that `answer` may reply in its place, with pieces of bytes."""

    def __init__(self, real):
        self.real = real
        self.answer = lambda frame: None
        self.bytes_forged = 0
        self._forged = deque()
        self._forging = asyncio.Event()
        self._reading = None

    def __getattr__(self, name):
        return getattr(self.real, name)

    def write(self, data):
        if (pieces := self.answer(HostFrame.FromString(data[4:]))) is None:
            self.real.write(data)
        else:
            self._forged.append(iter(pieces))
            self._forging.set()

    async def read(self):
        while True:
            while self._forged:
                if piece := next(self._forged[0], None):
                    self.bytes_forged += len(piece)
                    return piece
                self._forged.popleft()
            self._forging.clear()
            self._reading = self._reading or asyncio.create_task(self.real.read())
            forging = asyncio.create_task(self._forging.wait())
            try:
                await asyncio.wait([self._reading, forging], return_when=asyncio.FIRST_COMPLETED)
            finally:
                forging.cancel()
            if self._reading.done():
                reading, self._reading = self._reading, None
                return reading.result()
