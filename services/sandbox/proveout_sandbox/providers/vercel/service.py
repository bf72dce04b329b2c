"""Vercel's sandboxes, through its SDK. Each is named for its id, and carries its record in its tags."""

import contextlib
import functools
import time
from collections.abc import Mapping, Sequence

import httpx2
from vercel import sandbox as sdk
from vercel.oidc import decode_oidc_payload

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.network.policy import is_online
from proveout_sandbox.providers.cloud.offer import MIB
from proveout_sandbox.providers.cloud.record import Record
from proveout_sandbox.providers.cloud.service import Found, Machine, Trouble
from proveout_sandbox.providers.vercel.machine import VercelMachine, api_error, unless_gone
from proveout_sandbox.providers.vercel.provider import OIDC_VARIABLE, TOKEN_VARIABLES
from proveout_sandbox.providers.vercel.tags import expiry_in, record_in, tags_of

_PREFIX = "proveout-"
_OURS = sdk.SandboxQueryByName(name_prefix=_PREFIX)
_PAGE = 50
_DEFAULT_IMAGE = "vercel/sandbox/universal:latest"
_MIB_PER_CPU = 2048
_LIVE = (sdk.SandboxStatus.PENDING, sdk.SandboxStatus.RUNNING)
_LONGEST_WAIT = 60.0


class VercelService:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        options = sdk.SandboxServiceOptions(
            base_url=environ.get("PROVEOUT_VERCEL_URL"),
            credentials_factory=self._credentials,
            region=environ.get("VERCEL_REGION"),
        )
        # Each sandbox holds a connection for its output, so the SDK's 100 would starve their input.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        connections = functools.partial(httpx2.AsyncClient, timeout=60, limits=limits)
        self._client = sdk.SandboxClient.create(options=options, httpx_client_factory=connections)

    async def greet(self) -> None:
        await anext(self._client.query_sandboxes(query=_OURS, page_size=1), None)

    async def image_id(self, image: str) -> str:
        """Vercel resolves a tag only as it creates a sandbox."""
        return image or _DEFAULT_IMAGE

    async def create(self, record: Record, settings: SandboxSettings) -> Machine:
        memory = settings.memory_bytes // MIB
        cpus = int(settings.cpus) or memory // _MIB_PER_CPU
        is_cut_off = not is_online(settings)
        asked_at = time.monotonic()
        sandbox = await self._client.create_sandbox(
            name=_PREFIX + record.id,
            image=settings.image or None,
            execution_time_limit=record.term,
            resources=sdk.SandboxResources(vcpus=cpus, memory=memory or None) if cpus else None,
            # Otherwise its disk would be stored, and billed, when it stops.
            persistent=False,
            network_policy=sdk.NetworkPolicy.deny_all() if is_cut_off else None,
            tags=tags_of(record),
        )
        return VercelMachine(sandbox, asked_at)

    async def attach(self, sandbox_id: str) -> Machine | None:
        with unless_gone():
            sandbox = await self._client.get_sandbox(name=_PREFIX + sandbox_id)
            return VercelMachine(sandbox) if sandbox.status in _LIVE else None
        return None

    async def destroy(self, sandbox_id: str) -> None:
        with unless_gone():
            sandbox = await self._client.get_sandbox(name=_PREFIX + sandbox_id)
            await VercelMachine(sandbox).destroy()

    async def list(self) -> Sequence[Found]:
        found = []
        async for sandbox in self._client.query_sandboxes(query=_OURS, page_size=_PAGE):
            tags, has_stopped = sandbox.tags or {}, sandbox.status not in (*_LIVE, None)
            # A fork has the tags of its source.
            if (record := record_in(tags)) and sandbox.name == _PREFIX + record.id:
                found.append(Found(record, None if has_stopped else expiry_in(tags), has_stopped))
        return found

    def explain(self, error: Exception) -> Trouble:
        said = str(error) or type(error).__name__
        if isinstance(error, sdk.SandboxCredentialsError):
            return Trouble(401, said)
        if not (answer := api_error(error)):
            return Trouble(0, said)
        wait = 0.0
        with contextlib.suppress(ValueError):
            wait = min(_LONGEST_WAIT, max(0.0, float(answer.response.headers.get("retry-after", ""))))
        return Trouble(answer.status_code, str(answer), wait)

    async def close(self) -> None:
        await self._client.aclose()

    async def _credentials(self) -> sdk.SandboxCredentials:
        token, team, project = (self._environ.get(name, "").strip() for name in TOKEN_VARIABLES)
        if token and team and project:
            return sdk.SandboxCredentials(token, team, project)
        token = self._environ[OIDC_VARIABLE].strip()
        try:
            claims = decode_oidc_payload(token)
            return sdk.SandboxCredentials(token, team or claims["owner_id"], project or claims["project_id"])
        except Exception:
            raise sdk.SandboxCredentialsError(f"{OIDC_VARIABLE} names no team and project") from None
