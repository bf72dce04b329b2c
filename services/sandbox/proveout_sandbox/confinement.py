"""A broker whose clients are on other hosts, and get only what its operator allows."""

import asyncio
import fnmatch
import os
from collections import deque
from collections.abc import Mapping

from proveout_common.host.processes import own_identity
from proveout_common.rpc import variables
from proveout_common.serving.allowances import Allowances, not_allowed
from proveout_common.text.i18n import N_
from proveout_common.text.templates import set_text
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import OpenRequest, PrepareResponse, ProviderStatus
from proveout_sandbox import faults
from proveout_sandbox.broker import Broker
from proveout_sandbox.sandbox import Sandbox

# Each is checked below, or acts only inside the sandbox. A field that is not named here is refused.
VETTED_FIELDS = frozenset(
    {"provider", "image", "dockerfile", "options", "mounts", "reach", "allow_unisolated"}
    | {"env", "network", "cpus", "memory_bytes", "user", "workdir", "verbatim", "image_timeout"}
)
_MOST_IMAGES_KNOWN = 4096
_MOST_RUNS_KNOWN = 4096


class ConfinedBroker(Broker):
    """A broker that checks each request's settings against its operator's allowances."""

    def __init__(self, environ: Mapping[str, str], allowances: Allowances) -> None:
        super().__init__(environ)
        # Replicas on two machines may share a provider, a host name and even their process numbers.
        self._owner = own_identity(across_hosts=True)
        self._allowances = allowances
        self._providers = variables.listed(environ.get("PROVEOUT_ALLOW_PROVIDERS", ""))
        self._images = variables.listed(environ.get("PROVEOUT_ALLOW_IMAGES", ""))
        self._options = variables.listed(environ.get("PROVEOUT_ALLOW_OPTIONS", ""))
        self._addresses = variables.listed(environ.get("PROVEOUT_ALLOW_ADDRESSES", ""))
        self._allows_unisolated = variables.switch(environ, "PROVEOUT_ALLOW_UNISOLATED")
        self._isolating: set[str] = set()
        # From what a client calls an image, to the id that this replica has for it.
        self._image_ids: dict[tuple[str, ...], str] = {}
        # Each is a run, a provider and the sources of the mounts that have been read for that run.
        self._read_mounts: deque[tuple[str, ...]] = deque(maxlen=_MOST_RUNS_KNOWN)
        self._reading_mounts = asyncio.Lock()

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        await self._vet(settings)
        prepared = await super().prepare(settings, dry_run=dry_run)
        if not dry_run:
            self._remember(settings, prepared.image_id, prepared.image_id)
        return prepared

    async def open(self, request: OpenRequest) -> Sandbox:
        await self._vet(request.settings)
        if request.image_id:
            request.image_id = await self._own_image(request.settings, request.image_id)
        if request.settings.mounts:
            await self._renew_mounts(request.settings, request.labels.get("run", ""))
        return await super().open(request)

    async def check_providers(self) -> list[ProviderStatus]:
        statuses = await super().check_providers()
        for status in statuses:
            if refusal := self._refusal(status.provider, unisolated=status.usable and not status.isolates):
                status.usable = False
                set_text(status, "remedy", refusal)
        return statuses

    async def sweep(self) -> None:
        """Destroys what has expired or lost its owner, on the providers that are named or in use."""
        for name in dict.fromkeys([*self._providers, *self._loaded]):
            await self.prune(include_kept=False, provider=name)

    async def _vet(self, settings: SandboxSettings) -> None:
        if refusal := self._refusal(settings.provider):
            raise not_allowed(refusal)
        for field, _ in settings.ListFields():
            if field.name not in VETTED_FIELDS:
                message = N_("The sandbox service does not take `{name}` from other hosts. Leave it out.")
                raise not_allowed(message.format(name=field.name))
        for option in sorted(set(settings.options).difference(self._options)):
            message = N_(
                "The sandbox service does not let clients set `{name}`. "
                "To allow it, add it to that service's PROVEOUT_ALLOW_OPTIONS."
            )
            raise not_allowed(message.format(name=option[:100]))
        for address in sorted(set(settings.reach).difference(self._addresses)):
            message = N_(
                "The sandbox service does not let sandboxes reach {address}. "
                "To allow it, add it to that service's PROVEOUT_ALLOW_ADDRESSES."
            )
            raise not_allowed(message.format(address=address[:300]))
        self._vet_image(settings)
        for mount in settings.mounts:
            self._allowances.check_path(mount.source)
        if not (self._allows_unisolated or await self._isolates(settings.provider)):
            raise not_allowed(self._refusal(settings.provider, unisolated=True))

    def _vet_image(self, settings: SandboxSettings) -> None:
        if settings.dockerfile:
            self._allowances.check_path(settings.dockerfile)
            # All of its folder is sent to the build.
            self._allowances.check_path(os.path.dirname(settings.dockerfile))
        image = settings.image
        if image and self._images and not any(fnmatch.fnmatchcase(image, one) for one in self._images):
            message = N_(
                "The sandbox service does not offer the image {image}. "
                "To allow it, add it to that service's PROVEOUT_ALLOW_IMAGES."
            )
            raise not_allowed(message.format(image=image[:300]))

    def _refusal(self, provider: str, *, unisolated: bool = False) -> str:
        # A local sandbox shares its host's programs.
        if provider not in self._providers if self._providers else provider == "local":
            message = N_(
                "The sandbox service does not offer the provider {provider}. "
                "To allow it, add it to that service's PROVEOUT_ALLOW_PROVIDERS."
            )
        elif unisolated and not self._allows_unisolated:
            message = N_(
                "On the sandbox service's host, {provider} sandboxes are not isolated. Install bubblewrap "
                "there or, to give every client that host, set that service's PROVEOUT_ALLOW_UNISOLATED to 1."
            )
        else:
            return ""
        return message.format(provider=provider[:64])

    async def _isolates(self, provider: str) -> bool:
        if provider not in self._isolating:
            status = await (await self._load(provider)).provider.check()
            if not status.usable:
                raise faults.unusable(status)
            if status.isolates:
                self._isolating.add(provider)
        return provider in self._isolating

    async def _own_image(self, settings: SandboxSettings, claimed: str) -> str:
        """Finds this replica's id for the image.

        An id from another replica may name nothing here, and one from a client may name anything.
        """
        if known := self._image_ids.get(_image_key(settings, claimed)):
            return known
        own = (await self.prepare(settings, dry_run=False)).image_id
        # Two engines that build one Dockerfile give it different ids.
        if own != claimed and not settings.dockerfile:
            message = N_(
                "This replica of the sandbox service has another image than the one that the run began with. "
                "Give every replica the same, or name the image by its digest."
            )
            raise faults.halting("image-not-found", message)
        self._remember(settings, claimed, own)
        return own

    async def _renew_mounts(self, settings: SandboxSettings, run: str) -> None:
        """Prepares again, to copy mounts that changed.

        A provider copies a mount again only as it prepares, and a run asks only one replica for that.
        """
        key = run, settings.provider, *(mount.source for mount in settings.mounts)
        if key not in self._read_mounts:
            async with self._reading_mounts:
                if key not in self._read_mounts:
                    await super().prepare(settings, dry_run=False)
                    self._read_mounts.append(key)

    def _remember(self, settings: SandboxSettings, claimed: str, own: str) -> None:
        self._image_ids[_image_key(settings, claimed)] = own
        if len(self._image_ids) > _MOST_IMAGES_KNOWN:
            del self._image_ids[next(iter(self._image_ids))]


def _image_key(settings: SandboxSettings, image_id: str) -> tuple[str, ...]:
    return settings.provider, settings.image, settings.dockerfile, image_id
