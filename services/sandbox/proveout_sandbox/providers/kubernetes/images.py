"""What an image is, learnt from a Pod that runs it, since the Kubernetes API does not say."""

import contextlib
from dataclasses import dataclass
from typing import Any

from proveout_common.rpc.faults import Fault
from proveout_protos.guest_pb2 import FileRange, HostFrame, ReadFiles, Start
from proveout_sandbox.channel import LEASE, Channel
from proveout_sandbox.provider import GuestStream
from proveout_sandbox.providers.kubernetes import status
from proveout_sandbox.providers.kubernetes.manifest import MAIN


@dataclass(frozen=True)
class Image:
    """An image's id, user and work directory."""

    id: str
    # By digest, unless the image came to the node by another way than a pull.
    reference: str
    user: str
    workdir: str

    def is_in(self, pod: Any) -> bool:
        return "@" in self.reference or self.id == _digest(pod)


async def survey(name: str, pod: Any, stream: GuestStream) -> Image:
    """Learns what an image is from `pod`, which runs as its user and in its work directory."""
    channel = Channel(stream)
    try:
        start = Start(workdir="/proc/self/cwd", lease=LEASE)
        ready = (await channel.ask(HostFrame(start=start), "ready")).ready
        user = f"{ready.uid}:{ready.gid}"
        with contextlib.suppress(Fault):
            wanted = ReadFiles(ranges=[FileRange(path=b"/etc/passwd", length=1 << 20)])
            answer = await channel.ask(HostFrame(read_files=wanted), "file_contents")
            # With no group named, a user has all of its groups.
            if f":{user}:".encode() in answer.file_contents.contents[0].data:
                user = str(ready.uid)
    finally:
        channel.end(status.broken_connection())
        stream.close()
    pulled = _image_id(pod).rpartition("://")[2]
    repository, _, named_digest = name.partition("@")
    if ":" in repository.rpartition("/")[2]:
        repository = repository.rpartition(":")[0]
    is_pinned = f"/{pulled.partition('@')[0]}".endswith(f"/{repository}") and "@" in pulled
    return Image(
        named_digest or _digest(pod), pulled if is_pinned and not named_digest else name, user, ready.workdir
    )


def _image_id(pod: Any) -> str:
    return str(status.container(pod, MAIN).get("imageID", ""))


def _digest(pod: Any) -> str:
    return _image_id(pod).rpartition("://")[2].rpartition("@")[2]
