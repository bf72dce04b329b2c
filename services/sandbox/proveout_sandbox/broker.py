"""The sandboxes that one process holds, and the upkeep of those that it does not."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from proveout_common.host.logs import log
from proveout_common.host.processes import is_gone, own_identity
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import with_templates
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import OpenRequest, PrepareResponse, ProviderStatus, SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.mounts import Mounting, check_mounts
from proveout_sandbox.network_policy import check_named
from proveout_sandbox.provider import NewSandbox, Provider
from proveout_sandbox.providers import load_provider, provider_names
from proveout_sandbox.sandbox import Sandbox, new_id
from proveout_sandbox.threads import in_thread

# How many ended sandboxes are remembered, so that a late call still learns what happened.
_REMEMBERED = 4096
_LIST_TIMEOUT = 30.0
_YEAR = 366 * 24 * 3600.0


@dataclass(frozen=True)
class _Loaded:
    provider: Provider
    turns: asyncio.Semaphore


class Broker:
    """Creates, finds, keeps and destroys sandboxes, on providers that it loads on first use."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._owner = own_identity()
        self._loaded: dict[str, _Loaded] = {}
        self._loading = asyncio.Lock()
        self._open: dict[str, Sandbox] = {}
        # Destroyed ones, each with the cause if it was lost.
        self._destroyed: dict[str, Fault | None] = {}
        # Those that their provider failed to destroy, each with that provider's name.
        self._undestroyed: dict[str, str] = {}
        self._sweeps: dict[str, asyncio.Task[None]] = {}
        self._closed = False

    @property
    def held(self) -> int:
        return len(self._open)

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        provider = (await self._provider_for(settings)).provider
        prepared = await provider.prepare(settings, dry_run=dry_run)
        taken = sum(sandbox.provider_name == settings.provider for sandbox in self._open.values())
        prepared.capacity = max(0, prepared.capacity - taken)
        if not dry_run:
            self._sweep_once(settings.provider)
        return prepared

    async def open(self, request: OpenRequest) -> Sandbox:
        loaded = await self._provider_for(request.settings)
        if self._closed:
            raise faults.broker_stopped()
        self._sweep_once(request.settings.provider)
        new = NewSandbox(
            new_id(),
            self._owner,
            dict(request.labels),
            request.settings,
            request.image_id,
            lifetime=_seconds(request.lifetime),
            may_keep_for=_seconds(request.may_keep_for),
        )
        sandbox = self._open[new.id] = Sandbox(new, loaded.provider, loaded.turns, self._environ)
        sandbox.life.add_done_callback(lambda _: self._forget(sandbox))
        return sandbox

    def find(self, sandbox_id: str) -> Sandbox:
        if sandbox := self._open.get(sandbox_id):
            return sandbox
        cause = self._destroyed.get(sandbox_id)
        raise faults.again(cause) if cause else faults.not_found(sandbox_id)

    async def keep(self, sandbox_id: str, seconds: float) -> SandboxInfo:
        if sandbox_id not in self._open and sandbox_id not in self._destroyed:
            for info in await self.sandboxes():
                if info.id == sandbox_id and info.HasField("expires_at"):
                    return info
        return await self.find(sandbox_id).keep(seconds)

    async def destroy(self, sandbox_id: str) -> bool:
        """Destroys any broker's sandbox. Returns whether it existed."""
        if sandbox := self._open.get(sandbox_id):
            sandbox.release()
            if failure := await asyncio.shield(sandbox.life):
                raise faults.again(failure)
            if not sandbox.kept:
                return True
        if sandbox_id in self._destroyed:
            return False
        if sandbox_id in self._undestroyed:
            await self._destroy_on(self._undestroyed[sandbox_id], sandbox_id)
            return True
        for info in await self.sandboxes():
            if info.id == sandbox_id:
                await self._destroy_on(info.provider, info.id)
                return True
        return False

    async def sandboxes(self) -> list[SandboxInfo]:
        """Lists the sandboxes of every provider that can be reached, oldest first."""
        names = await in_thread(provider_names)
        found = await asyncio.gather(*map(self._list, names))
        return sorted((info for infos in found for info in infos), key=lambda info: info.created_at)

    async def prune(
        self, *, include_kept: bool, include_mounts: bool = False, provider: str | None = None
    ) -> list[SandboxInfo]:
        found = await (self._list(provider) if provider else self.sandboxes())
        horizon = float("inf") if include_kept else time.time()
        due = [i for i in found if i.orphaned or (i.HasField("expires_at") and i.expires_at <= horizon)]
        destroying = [self._destroy_on(info.provider, info.id) for info in due]
        for outcome in await asyncio.gather(*destroying, return_exceptions=True):
            if outcome is not None:
                raise outcome
        for name in [provider] if provider else list(self._loaded):
            await self._prune_mounts(name, everything=include_mounts)
        return due

    async def check_providers(self) -> list[ProviderStatus]:
        return await asyncio.gather(*map(self._check_provider, await in_thread(provider_names)))

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*map(self.destroy, list(self._undestroyed)), return_exceptions=True)
        sandboxes = list(self._open.values())
        for sandbox in sandboxes:
            sandbox.release(faults.broker_stopped())
        if pending := [*(sandbox.life for sandbox in sandboxes), *self._sweeps.values()]:
            await asyncio.wait(pending)
        await asyncio.gather(
            *(each.provider.close() for each in self._loaded.values()), return_exceptions=True
        )

    async def _load(self, name: str) -> _Loaded:
        if name not in self._loaded:
            async with self._loading:
                if name not in self._loaded:
                    provider = await in_thread(load_provider, name, self._environ)
                    self._loaded[name] = _Loaded(provider, asyncio.Semaphore(provider.max_creating))
        return self._loaded[name]

    async def _provider_for(self, settings: SandboxSettings) -> _Loaded:
        """Loads the provider, and refuses what the broker can tell that it will not honour."""
        _check(settings)
        loaded = await self._load(settings.provider)
        if settings.mounts:
            if not isinstance(loaded.provider, Mounting):
                message = N_(
                    "The {provider} provider cannot mount the host's files. Put them in the image instead."
                )
                raise faults.bad_setting(message.format(provider=settings.provider))
            check_mounts(settings.mounts, self._environ)
        check_named(settings, loaded.provider)
        return loaded

    async def _prune_mounts(self, name: str, *, everything: bool) -> None:
        loaded = self._loaded.get(name)
        if loaded and isinstance(loaded.provider, Mounting):
            try:
                async with asyncio.timeout(_LIST_TIMEOUT):
                    await loaded.provider.prune_mounts(everything=everything)
            except (Fault, TimeoutError) as error:
                log().info("mounts not pruned", provider=name, error=str(error))

    def _forget(self, sandbox: Sandbox) -> None:
        del self._open[sandbox.id]
        if sandbox.life.cancelled() or sandbox.life.result():
            self._undestroyed[sandbox.id] = sandbox.provider_name
        elif not sandbox.kept:
            self._destroyed[sandbox.id] = sandbox.failure and faults.again(sandbox.failure)
            if len(self._destroyed) > _REMEMBERED:
                del self._destroyed[next(iter(self._destroyed))]

    def _sweep_once(self, name: str) -> None:
        """Clears away, beside the work, what dead runs left on a provider."""

        async def sweep() -> None:
            try:
                await self.prune(include_kept=False, provider=name)
            except Fault as fault:
                log().warning("orphans not destroyed", provider=name, error=str(fault))

        if name not in self._sweeps and not self._closed:
            self._sweeps[name] = asyncio.create_task(sweep())

    async def _list(self, name: str) -> list[SandboxInfo]:
        try:
            async with asyncio.timeout(_LIST_TIMEOUT):
                found = await (await self._load(name)).provider.list()
        except Exception as error:
            log().info("provider not listed", provider=name, error=str(error))
            return []
        for listed in found:
            listed.info.provider = name
            is_ownerless = listed.abandoned or is_gone(listed.owner)
            listed.info.orphaned = is_ownerless and not listed.info.HasField("expires_at")
        return [listed.info for listed in found]

    async def _destroy_on(self, provider: str, sandbox_id: str) -> None:
        try:
            await asyncio.shield(self._loaded[provider].provider.destroy(sandbox_id))
        except Exception as error:
            message = N_("The sandbox {id} could not be destroyed: {reason_message}")
            raise faults.destroy_failed(message.format(id=sandbox_id, reason_message=error)) from error
        self._undestroyed.pop(sandbox_id, None)

    async def _check_provider(self, name: str) -> ProviderStatus:
        try:
            status = await (await self._load(name)).provider.check()
        except Exception as error:
            status = with_templates(
                ProviderStatus, detail=str(error), remedy=N_("Reinstall the package that provides it.")
            )
        status.provider = name
        return status


def _seconds(asked: float) -> float:
    return min(asked, _YEAR) if asked > 0 else 0


def _check(settings: SandboxSettings) -> None:
    """Refuses what no provider could honour."""
    if settings.workdir and (not settings.workdir.startswith("/") or "\0" in settings.workdir):
        message = N_("A sandbox's workdir must be an absolute path, not {given}.")
        raise faults.bad_setting(message.format(given=repr(settings.workdir)))
    if settings.HasField("cpus") and not 0 < settings.cpus < 1e6:
        message = N_("A sandbox's cpus must be a number above 0, not {given}.")
        raise faults.bad_setting(message.format(given=settings.cpus))
    if settings.HasField("memory_bytes") and not settings.memory_bytes:
        raise faults.bad_setting(N_("A sandbox's memory must be above 0. Leave it out to set no limit."))
    if (settings.verbatim or settings.HasField("image_timeout")) and settings.provider != "docker":
        raise faults.bad_setting("Only a Docker sandbox takes verbatim and image_timeout. Leave them out.")
    if settings.HasField("image_timeout") and not settings.image_timeout > 0:
        raise faults.bad_setting(f"A sandbox's image_timeout must be above 0, not {settings.image_timeout}.")
    for name, value in settings.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise faults.bad_setting(
                N_(
                    "The sandbox's env cannot hold {name}. A name needs at least one character and no '=', "
                    "and neither a name nor a value may hold NUL."
                ).format(name=repr(name))
            )
