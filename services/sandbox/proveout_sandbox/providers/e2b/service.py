"""E2B's sandboxes, through its SDK. Each carries its record in its metadata."""

import math
import secrets
import time
from collections.abc import Mapping, Sequence

import e2b
from e2b.connection_config import ApiParams, resolve_http_version

from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.network.policy import is_online
from proveout_sandbox.providers.cloud.offer import MIB
from proveout_sandbox.providers.cloud.record import Record, read_record
from proveout_sandbox.providers.cloud.service import Found, Machine, Trouble
from proveout_sandbox.providers.e2b.machine import E2BMachine

_MARK = {"proveout": "sandbox"}
_ID, _RECORD = "proveout_id", "proveout_record"
_RECORD_ROOM = 2000
_PAGE = 100
# Metadata cannot change, so a sandbox shows that it is kept by ending later than a renewal would have it.
# The margin is for this host's clock.
_KEPT_MARGIN = 120.0
# The SDK gives these no status. The first that fits counts.
_STATUSES = (
    (e2b.AuthenticationException, 401),
    (e2b.RateLimitException, 429),
    (e2b.ServiceBusyException, 503),
    (e2b.SandboxNotRunningException, 410),
    (e2b.SandboxNotFoundException, 404),
)


class E2BService:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._api = ApiParams(
            api_key=environ["E2B_API_KEY"].strip(),
            domain=environ.get("E2B_DOMAIN"),
            api_url=environ.get("E2B_API_URL"),
            sandbox_url=environ.get("E2B_SANDBOX_URL"),
            http_version=resolve_http_version(environ.get("E2B_HTTP_VERSION") or None),
            # With E2B_DEBUG the SDK would only pretend to create and to kill.
            debug=False,
        )

    async def greet(self) -> None:
        await e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=_MARK), limit=1, **self._api).next_items()

    async def image_id(self, image: str) -> str:
        """E2B shows the builds of a team's own templates. Whether another exists shows on creation."""
        image = image or e2b.AsyncSandbox.default_template
        name, _, tag = image.partition(":")
        try:
            tags = await e2b.AsyncTemplate.get_tags(name, **self._api)
        except e2b.TemplateException as error:
            if error.status_code not in (400, 403, 404):
                raise
            return image
        return next((f"{image}@{one.build_id}" for one in tags if one.tag == (tag or "default")), image)

    async def create(self, record: Record, settings: SandboxSettings) -> Machine:
        sandbox = await e2b.AsyncSandbox.create(
            settings.image or None,
            timeout=math.ceil(record.term),
            metadata=_MARK | {_ID: record.id, _RECORD: record.text(_RECORD_ROOM)},
            allow_internet_access=is_online(settings),
            # Otherwise whoever learns its id reaches every port that a command opens.
            network={"allow_public_traffic": False},
            cpu_count=int(settings.cpus) or None,
            memory_mb=settings.memory_bytes // MIB or None,
            # The SDK repeats a create whose outcome it does not know. The broker's next try is a new one.
            idempotency_key=f"proveout-{record.id}-{secrets.token_hex(8)}",
            **self._api,
        )
        return E2BMachine(sandbox)

    async def attach(self, sandbox_id: str) -> Machine | None:
        for info in await self._find({_ID: sandbox_id}):
            if info.state == e2b.SandboxState.RUNNING:
                return E2BMachine(await e2b.AsyncSandbox.connect(info.sandbox_id, timeout=1, **self._api))
        return None

    async def destroy(self, sandbox_id: str) -> None:
        for info in await self._find({_ID: sandbox_id}):
            await e2b.AsyncSandbox.kill(info.sandbox_id, **self._api)

    async def list(self) -> Sequence[Found]:
        found = []
        for info in await self._find({}):
            if record := read_record(info.metadata.get(_RECORD, "")):
                end, is_paused = info.end_at.timestamp(), info.state != e2b.SandboxState.RUNNING
                is_kept = not is_paused and end > time.time() + record.term + _KEPT_MARGIN
                found.append(Found(record, end if is_kept else None, is_paused))
        return found

    def explain(self, error: Exception) -> Trouble:
        given = getattr(error, "status_code", None) or 0
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), given)
        return Trouble(status, str(error) or type(error).__name__)

    async def close(self) -> None:
        """The SDK's connections belong to the process."""

    async def _find(self, metadata: dict[str, str]) -> Sequence[e2b.SandboxInfo]:
        pages = e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=_MARK | metadata), limit=_PAGE, **self._api)
        found = []
        while pages.has_next:
            found += await pages.next_items()
        return found
