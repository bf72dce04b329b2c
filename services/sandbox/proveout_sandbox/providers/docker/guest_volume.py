"""The volume that holds the guest. It is filled once for each engine, and mounted read-only.

A bind mount would not reach a remote engine, and a copy into each container would slow every start.
The guest is for the engine's processor. Being static, it runs natively even in an image that is emulated.
"""

import functools
import hashlib
import io
import secrets
import tarfile
import threading
from typing import Any

from docker.errors import NotFound

from proveout_sandbox.guests import linux_guest
from proveout_sandbox.providers.docker.engine import Engine
from proveout_sandbox.providers.docker.filler import filler

_FOLDER = "/.proveout"
GUEST = f"{_FOLDER}/guest"


class GuestVolume:
    """Its methods block."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._filling = threading.Lock()
        self._filled = False

    def mount(self) -> dict[str, Any]:
        return {
            "Type": "volume",
            "Source": _volume_name(self._program),
            "Target": _FOLDER,
            "ReadOnly": True,
            "VolumeOptions": {"NoCopy": True, "Labels": {"proveout.guest": ""}},
        }

    def ensure(self, container: str, image: str, owner: str) -> None:
        """Makes sure that a container which mounts the volume will find the guest in it."""
        with self._filling:
            if not self._filled:
                try:
                    for _ in self._engine.api.get_archive(container, GUEST)[0]:
                        pass
                except NotFound:
                    self._fill(image, owner)
                self._filled = True

    def doubt(self) -> None:
        """Has the next container look again, since `docker volume prune` can run at any time."""
        self._filled = False

    @functools.cached_property
    def _program(self) -> bytes:
        with self._engine.failing_as(self._engine.refused):
            processor = self._engine.api.version()["Arch"]
        return linux_guest(processor).read_bytes()

    def _fill(self, image: str, owner: str) -> None:
        with filler(self._engine, image, owner, self.mount()) as container:
            self._engine.api.put_archive(container, _FOLDER, _archive(self._program))


@functools.cache
def _volume_name(program: bytes) -> str:
    return f"proveout-guest-{hashlib.sha256(program).hexdigest()[:16]}"


def _archive(program: bytes) -> bytes:
    """The guest is a symlink that comes last, so no broker ever finds a half-written one."""
    file = tarfile.TarInfo(f"guest-{secrets.token_hex(4)}")
    file.size, file.mode = len(program), 0o755
    link = tarfile.TarInfo("guest")
    link.type, link.linkname = tarfile.SYMTYPE, file.name
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(file, io.BytesIO(program))
        tar.addfile(link)
    return archive.getvalue()
