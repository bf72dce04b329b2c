"""The life of sandboxes' Pods: made, awaited, reached and deleted."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Sequence
from typing import IO, Any

from proveout_common.rpc.faults import Fault, backoff
from proveout_common.text.i18n import N_, sentences
from proveout_sandbox import faults
from proveout_sandbox.provider import GuestStream
from proveout_sandbox.providers.kubernetes import status
from proveout_sandbox.providers.kubernetes.api import Api, ExecStream
from proveout_sandbox.providers.kubernetes.manifest import (
    COPIES,
    INIT,
    MOUNTED,
    RELAY,
    RELAY_COMMAND,
    SANDBOX_LABEL,
    pod_name,
)
from proveout_sandbox.providers.kubernetes.status import Refusal
from proveout_sandbox.threads import in_thread

_PIECE = 1024 * 1024
_DONE = b"unpacked\n"
# An exec session cannot close its stdin, hence the sizes. The mark ends the container and this session with
# it, so it waits until the answer has arrived. No `exec 2>&1`: containerd closes stdin along with stderr.
_UNPACK = f"""
set -eo pipefail; number=0
for size; do head -c "$size" | tar -xzf - -C {COPIES}/$number; number=$((number + 1)); done 2>&1
echo unpacked; read -r; touch {MOUNTED}
"""
_CAUSE_SECONDS = 30.0
_DELETE_SECONDS = 60.0


class Pods:
    def __init__(self, api: Api) -> None:
        self.api = api
        # By sandbox id, the last request for each Pod that this process has yet to destroy or hand over.
        self.requested: dict[str, asyncio.Task[Any]] = {}
        self._streams: set[ExecStream] = set()

    async def start(
        self, sandbox_id: str, manifest: object, seconds: float, mounts: Sequence[IO[bytes]]
    ) -> Any:
        """Makes a Pod and returns it once it runs. May be cancelled. On any path, `destroy` cleans up."""
        pod, quota = None, ""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                tries = 0
                while quota := await self._request(sandbox_id, manifest):
                    await asyncio.sleep(backoff(min(tries, 3)))
                    tries += 1
                async with contextlib.aclosing(self.api.follow(pod_name(sandbox_id))) as changes:
                    async for pod in changes:
                        if failure := status.failure_to_start(pod):
                            raise failure
                        if status.is_running(pod):
                            return pod
                        if mounts and status.is_installing(pod):
                            await send_copies(self.api, pod_name(sandbox_id), mounts)
                            mounts = ()
        raise status.unschedulable(quota, seconds) if quota else status.cause_of_delay(pod, seconds)

    async def connect(self, sandbox_id: str) -> GuestStream:
        stream = await self.api.execute(pod_name(sandbox_id), RELAY, RELAY_COMMAND)
        self._streams.add(stream)
        stream.closed.add_done_callback(lambda _: self._streams.discard(stream))
        return _PodStream(stream, lambda: self.cause_of_end(sandbox_id))

    async def cause_of_end(self, sandbox_id: str) -> Fault:
        with contextlib.suppress(Fault):
            seen = await self._until(pod_name(sandbox_id), status.has_ended, _CAUSE_SECONDS)
            if seen:
                return status.cause_of_end(seen[0])
        return status.broken_connection()

    async def destroy(self, sandbox_id: str) -> None:
        if request := self.requested.get(sandbox_id):
            await asyncio.wait([request])
        # By label, since a request that got no answer may have made one, and a name proves nothing.
        for pod in await self.api.every(self.api.pods, labelSelector=f"{SANDBOX_LABEL}={sandbox_id}"):
            await self._delete(pod["metadata"]["name"])
        self.requested.pop(sandbox_id, None)

    async def close(self) -> None:
        for stream in self._streams:
            stream.close()
        await asyncio.gather(*(stream.closed for stream in self._streams), return_exceptions=True)
        await self.api.close()

    async def _request(self, sandbox_id: str, manifest: object) -> str:
        """Asks for a Pod. Returns the namespace's words if its quota is used up."""
        request = self.requested[sandbox_id] = asyncio.create_task(
            self.api.call("POST", self.api.pods, manifest, fieldValidation="Strict")
        )
        request.add_done_callback(lambda _: request.cancelled() or request.exception())
        try:
            await asyncio.shield(request)
        except Refusal as refusal:
            if not refusal.is_quota:
                raise
            return refusal.said
        return ""

    async def _delete(self, name: str) -> None:
        # A node that is cut off never confirms. Its guest has lost the stream by then, and ends by itself.
        for grace in (1, 0):
            try:
                await self.api.call("DELETE", f"{self.api.pods}/{name}", gracePeriodSeconds=grace)
            except Refusal as refusal:
                if refusal.http_status == 404:
                    return
                raise
            if await self._until(name, lambda pod: pod is None, _DELETE_SECONDS) == [None]:
                return
        raise faults.destroy_failed(
            N_("The Pod {name} is still there. It may have a finalizer.").format(name=name)
        )

    async def _until(self, name: str, condition: Callable[[Any], bool], seconds: float) -> list[Any]:
        """Waits for a Pod's state. Returns it as last seen, if the cluster answered at all."""
        seen = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), contextlib.aclosing(self.api.follow(name)) as changes:
                async for pod in changes:
                    seen = [pod]
                    if condition(pod):
                        break
        return seen


class _PodStream:
    def __init__(self, stream: ExecStream, cause_of_end: Callable[[], Coroutine[Any, Any, Fault]]) -> None:
        self.read, self.write, self.drain, self.close = stream.read, stream.write, stream.drain, stream.close
        self.cause_of_end = cause_of_end


async def send_copies(api: Api, pod_name: str, archives: Sequence[IO[bytes]]) -> None:
    sizes = [os.fstat(archive.fileno()).st_size for archive in archives]
    stream = await api.execute(pod_name, INIT, ["bash", "-c", _UNPACK, "unpack", *map(str, sizes)])
    said, sending = b"", asyncio.create_task(_send(stream, archives, sizes))
    try:
        while piece := await stream.read():
            said = (said + piece)[-1000:]
            if said.endswith(_DONE):
                stream.write(b"\n")
    finally:
        stream.close()
        sending.cancel()
        await asyncio.wait([sending, stream.closed])
    if not said.endswith(_DONE):
        message = N_("The sandbox's mounts could not be copied to its Pod.")
        raise faults.create_failed(sentences(message, said.decode(errors="replace").strip()))


async def _send(stream: ExecStream, archives: Sequence[IO[bytes]], sizes: Sequence[int]) -> None:
    for archive, size in zip(archives, sizes, strict=True):
        for offset in range(0, size, _PIECE):
            stream.write(await in_thread(os.pread, archive.fileno(), _PIECE, offset))
            await stream.drain()
