"""Mounts in a Pod: each is sent to the init container, which unpacks it into a volume."""

import asyncio
import os
from collections.abc import Sequence
from typing import IO

from proveout_common.text.i18n import N_
from proveout_sandbox import faults
from proveout_sandbox.providers.kubernetes.api import Api
from proveout_sandbox.providers.kubernetes.exec_stream import ExecStream
from proveout_sandbox.providers.kubernetes.manifest import COPIES, INIT, MOUNTED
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
        message = N_("The sandbox's mounts could not be copied to its Pod. {said}")
        raise faults.create_failed(message.format(said=said.decode(errors="replace").strip()).strip())


async def _send(stream: ExecStream, archives: Sequence[IO[bytes]], sizes: Sequence[int]) -> None:
    for archive, size in zip(archives, sizes, strict=True):
        for offset in range(0, size, _PIECE):
            stream.write(await in_thread(os.pread, archive.fileno(), _PIECE, offset))
            await stream.drain()
