"""One sandbox's life: its turn to be created, the tries, and its end, which always cleans up."""

import asyncio
import secrets
import time
from collections.abc import Coroutine, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from proveout_common.host.logs import log
from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_, sentences
from proveout_protos.guest_pb2 import Done, HostFrame, Keep
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT
from proveout_protos.sandbox_pb2 import OpenResponse, SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.channel import LEASE, NEARBY_LEASE, Channel
from proveout_sandbox.mounts import Mounting
from proveout_sandbox.network.ports import Ports
from proveout_sandbox.provider import GuestStream, Nearby, NewSandbox, Provider, Route, Routing, SlowToStart

_CREATE_TRIES = 4
_DESTROY_TRIES = 3
_HANDSHAKE_TIMEOUT = 60.0
# Without the letters that are mistaken for digits.
_ID_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"

_Result = TypeVar("_Result")


def new_id() -> str:
    return "".join(_ID_ALPHABET[byte % 32] for byte in secrets.token_bytes(8))


class Sandbox:
    """One sandbox of the broker's. Creation starts at once, and it lives until released, kept or lost."""

    def __init__(
        self, new: NewSandbox, provider: Provider, turns: asyncio.Semaphore, environ: Mapping[str, str]
    ) -> None:
        self.id = new.id
        self.provider_name = new.settings.provider
        self.kept: SandboxInfo | None = None
        # Why it could not be created, or was lost.
        self.failure: Fault | None = None
        # What the Open call says, and then None: at most one for each try, and three more.
        self.events: asyncio.Queue[OpenResponse | None] = asyncio.Queue(_CREATE_TRIES + 3)
        self._new = new
        self._provider = provider
        self._environ = environ
        self._ports: Ports | None = None
        self._stream: GuestStream | None = None
        self._channel: Channel | None = None
        self._ready = False
        self._may_exist = False
        self._released = False
        self._keeping = asyncio.Lock()
        self._holding = asyncio.create_task(self._hold(turns))
        # Never cancelled. Its result says why the sandbox could not be destroyed, if it could not.
        self.life = asyncio.create_task(self._live())

    @property
    def channel(self) -> Channel:
        if not (self._ready and self._channel):
            raise faults.not_found(self.id)
        return self._channel

    def release(self, failure: Fault | None = None) -> None:
        """Starts its end, at whatever stage it is."""
        if not self._released:
            self._released = True
            self.failure = self.failure or failure
            self._holding.cancel()

    async def keep(self, seconds: float) -> SandboxInfo:
        return await _uninterrupted(self._keep(seconds))

    async def _keep(self, seconds: float) -> SandboxInfo:
        async with self._keeping:
            if not self.kept:
                expires_at = time.time() + seconds
                await self.channel.ask(HostFrame(keep=Keep(seconds=seconds)), "done")
                self.kept = await self._provider.keep(self.id, expires_at)
                self.kept.provider = self._new.settings.provider
                self.release()
            return self.kept

    async def _hold(self, turns: asyncio.Semaphore) -> None:
        try:
            self.events.put_nowait(OpenResponse(ready=await self._provision(turns)))
            self.failure = await self.channel.ended()
        except Fault as fault:
            self.failure = fault

    async def _live(self) -> Fault | None:
        await asyncio.wait([self._holding])
        self.events.put_nowait(None)
        if self._channel:
            self._channel.end(self.failure or faults.lost(N_("The sandbox was closed during this call.")))
        async with self._keeping:
            if self.kept:
                await self._disconnect()
                return None
        for retry in range(_DESTROY_TRIES):
            if retry:
                await asyncio.sleep(backoff(retry - 1, first=0.25))
            try:
                await self._destroy()
                return None
            except Exception as error:
                reason = error
        log().warning("sandbox not destroyed", sandbox=self.id, error=str(reason))
        message = N_("The sandbox {id} could not be destroyed: {reason_message}")
        return faults.destroy_failed(message.format(id=self.id, reason_message=reason))

    async def _provision(self, turns: asyncio.Semaphore) -> SandboxInfo:
        retry = 0
        while True:
            try:
                async with turns:
                    if not retry:
                        self.events.put_nowait(OpenResponse(creating=Done()))
                    return await self._try()
            except Exception as error:
                fault = error if isinstance(error, Fault) else self._unexpected(error)
            if not fault.error.failure_class.retryable:
                raise fault
            if retry + 1 == _CREATE_TRIES:
                raise _given_up(fault)
            self.events.put_nowait(OpenResponse(retrying=fault.error))
            await asyncio.sleep(max(backoff(retry), fault.error.failure_class.retry_after))
            retry += 1

    async def _try(self) -> SandboxInfo:
        if self._may_exist:
            await _uninterrupted(self._destroy())
        settings = self._new.settings
        if not self._new.image_id:
            prepared = await self._provider.prepare(settings, dry_run=False)
            self._new = replace(self._new, image_id=prepared.image_id)
        self._may_exist = True
        start = await _uninterrupted(self._provider.create(self._new))
        if isinstance(self._provider, SlowToStart):
            await self._provider.wait_until_started(self.id)
        channel = await _uninterrupted(self._connect())
        start.env.update(settings.env)
        is_nearby = isinstance(self._provider, Nearby) and self._provider.is_nearby()
        start.lease = NEARBY_LEASE if is_nearby else LEASE
        self._ports = Ports(channel, self._environ)
        route = self._provider.route() if isinstance(self._provider, Routing) else Route()
        try:
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT):
                start.env.update(await self._ports.open(settings, route))
                ready = (await channel.ask(HostFrame(start=start), "ready")).ready
        except TimeoutError:
            raise faults.create_failed(N_("The sandbox's guest did not answer within a minute.")) from None
        except Fault as fault:
            raise _failed_start(fault) from None
        self._ready = True
        info = SandboxInfo(
            id=self.id,
            provider=settings.provider,
            workdir=ready.workdir,
            labels=self._new.labels,
            created_at=time.time(),
        )
        if settings.mounts and isinstance(self._provider, Mounting):
            info.mounts.update({mount.name: self._provider.mount_path(mount) for mount in settings.mounts})
        return info

    async def _connect(self) -> Channel:
        self._stream = await self._provider.connect(self.id)
        self._channel = Channel(self._stream)
        return self._channel

    async def _disconnect(self) -> None:
        if self._channel:
            self._channel.end(faults.lost(N_("The sandbox was closed during this call.")))
        if self._stream:
            self._stream.close()
        if self._ports:
            await self._ports.closed()

    async def _destroy(self) -> None:
        await self._disconnect()
        if self._may_exist:
            await self._provider.destroy(self.id)
            self._may_exist = False

    def _unexpected(self, error: Exception) -> Fault:
        log().error("provider raised", sandbox=self.id, exc_info=error)
        name = self._new.settings.provider
        return faults.create_failed(f"The {name} provider raised {type(error).__name__}: {error}")


def _failed_start(fault: Fault) -> Fault:
    if fault.code in ("sandbox-lost", "io-error"):
        return faults.create_failed(sentences(N_("The sandbox's guest did not start."), str(fault)))
    return faults.halting(
        fault.code, sentences(N_("The sandbox cannot start with these settings."), str(fault))
    )


def _given_up(last: Fault) -> Fault:
    if last.error.failure_class.scope == FAILURE_SCOPE_EXPERIMENT:
        return faults.halting(last.code, str(last))
    message = N_("No sandbox could be created in {count} tries. The last one failed: {cause_message}").format(
        count=_CREATE_TRIES, cause_message=last
    )
    return faults.create_failed(message, retryable=False)


async def _uninterrupted(step: Coroutine[Any, Any, _Result]) -> _Result:
    """Lets a step finish before a cancellation goes on, so that clean-up finds what the step made."""
    task = asyncio.create_task(step)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(asyncio.shield(task), return_exceptions=True)
        raise
