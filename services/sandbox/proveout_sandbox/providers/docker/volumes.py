"""The read-only volumes that bring the guest and copies of mounts into containers.

Each is filled once for each engine. A bind mount would not reach a remote engine, and a copy into each
container would slow every start. The guest is built for the engine's processor and is static, so it runs
natively even in an image that is emulated.

A mount is copied into a volume with a name of its own, and nobody else uses it until it is sealed. The seal
is an empty volume, named for the content, whose label names the copy. An engine keeps the first volume of
a name, so of several brokers that copy at once one wins, and a killed one leaves only an unsealed copy.
"""

import contextlib
import functools
import hashlib
import io
import os
import secrets
import tarfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from docker.errors import APIError, NotFound

from proveout_common.host.processes import is_gone, own_identity
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_core import digest_paths, fingerprint
from proveout_protos.model_pb2 import Mount
from proveout_sandbox import faults
from proveout_sandbox.guests import linux_guest
from proveout_sandbox.mounts import mount_folder, pack
from proveout_sandbox.providers.docker.engine import Engine
from proveout_sandbox.providers.docker.names import container_labels, container_name
from proveout_sandbox.sandbox import new_id

_FOLDER = "/.proveout"
GUEST = f"{_FOLDER}/guest"
# On every volume here. Its value is "copy", "seal", or "empty" for one that the engine made up.
LABEL = "proveout.mount"
_COPY = "proveout.copy"
_SEAL = "proveout.seal"
_OWNER = "proveout.owner"


@contextlib.contextmanager
def filler(engine: Engine, image: str, owner: str, mount: Mapping[str, Any]) -> Iterator[str]:
    """Yields the name of a container that is never started, through which files reach a volume.

    It is labelled as a sandbox, so that one which is left behind is pruned. Blocks.
    """
    api, sandbox_id = engine.api, new_id()
    name = container_name(sandbox_id)
    config = {
        "Image": image,
        "Entrypoint": ["/never-started"],
        "User": "0:0",
        "Labels": container_labels(sandbox_id, owner, user="", workdir="", labels={}),
        "HostConfig": {"Mounts": [{**mount, "ReadOnly": False}], "NetworkMode": "none"},
    }
    try:
        api.create_container_from_config(config, name)
        yield name
    finally:
        with contextlib.suppress(NotFound):
            api.remove_container(name, v=True, force=True)


class GuestVolume:
    """The volume that holds the guest. Its methods block."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._filling = threading.Lock()
        self._filled = False

    def mount(self) -> dict[str, Any]:
        return _mount(_volume_name(self._program), _FOLDER, {"proveout.guest": ""})

    def ensure(self, container: str, image: str, owner: str) -> None:
        """Makes sure that a container which mounts the volume will find the guest in it."""
        with self._filling:
            if not self._filled:
                try:
                    for _ in self._engine.api.get_archive(container, GUEST)[0]:
                        pass
                except NotFound:
                    with filler(self._engine, image, owner, self.mount()) as through:
                        self._engine.api.put_archive(through, _FOLDER, _guest_archive(self._program))
                self._filled = True

    def doubt(self) -> None:
        """Has the next container look again, since `docker volume prune` can run at any time."""
        self._filled = False

    @functools.cached_property
    def _program(self) -> bytes:
        return linux_guest(self._engine.version()["Arch"]).read_bytes()


@functools.cache
def _volume_name(program: bytes) -> str:
    return f"proveout-guest-{hashlib.sha256(program).hexdigest()[:16]}"


def _guest_archive(program: bytes) -> bytes:
    """Packs the guest. Its name is a symlink that comes last, so nobody finds it half written."""
    file = tarfile.TarInfo(f"guest-{secrets.token_hex(4)}")
    file.size, file.mode = len(program), 0o755
    link = tarfile.TarInfo("guest")
    link.type, link.linkname = tarfile.SYMTYPE, file.name
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.addfile(file, io.BytesIO(program))
        tar.addfile(link)
    return archive.getvalue()


class MountVolumes:
    """The volumes that hold copies of mounts. Its methods block, and raise the client's errors."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._locks: dict[str, threading.Lock] = {}
        # The sealed copy of each source, as it was when it was last prepared.
        self._copies: dict[str, str] = {}

    def mounts(
        self, mounts: Iterable[Mount], image: str, *, look_again: bool = False
    ) -> list[dict[str, Any]]:
        """The mounts for a container's HostConfig. Copies what the engine does not have."""
        return [_mount(self._copy_of(m.source, image, look_again), mount_folder(m)) for m in mounts]

    def confirm(self, mounts: Iterable[dict[str, Any]]) -> None:
        """Checks a new container's volumes. They could have been removed until it held them."""
        for name in (mount["Source"] for mount in mounts):
            if self._labels(name).get(LABEL) != "copy":
                self._copies = {source: copy for source, copy in self._copies.items() if copy != name}
                raise faults.create_failed(N_("The copy of a mount was removed from the Docker engine."))

    def prune(self, *, everything: bool) -> None:
        listed = self._engine.api.volumes(filters={"label": LABEL})["Volumes"] or ()
        for name, labels in ((volume["Name"], volume["Labels"]) for volume in listed):
            if labels[LABEL] == "copy":
                # In this order, since a broker that is gone seals nothing more.
                is_orphan = is_gone(labels.get(_OWNER, ""))
                if self._labels(labels.get(_SEAL, name)).get(_COPY) != name:
                    if is_orphan:
                        self._remove(name)
                elif everything and self._remove(name):
                    self._remove(labels[_SEAL])
            elif not self._is_copy(labels.get(_COPY, name)):
                self._remove(name)

    def _copy_of(self, source: str, image: str, look_again: bool) -> str:
        with self._locks.setdefault(source, threading.Lock()):
            if look_again or (copy := self._copies.get(source)) is None:
                seal = seal_name(source)
                copy = self._labels(seal).get(_COPY, "")
                if not self._is_copy(copy):
                    if copy:
                        self._remove(seal)
                    copy = self._make_copy(source, seal, image)
                self._copies[source] = copy
            return copy

    def _make_copy(self, source: str, seal: str, image: str) -> str:
        api, name = self._engine.api, f"{seal}-{secrets.token_hex(4)}"
        winner = ""
        try:
            api.create_volume(name, labels={LABEL: "copy", _SEAL: seal, _OWNER: own_identity()})
            self._fill(name, source, image)
            if seal_name(source) != seal:
                message = N_("{source} changed while it was being copied to the Docker engine. Run again.")
                raise faults.create_failed(message.format(source=source))
            winner = str(api.create_volume(seal, labels={LABEL: "seal", _COPY: name})["Labels"][_COPY])
        finally:
            if winner != name:
                self._remove(name)
        return winner

    def _fill(self, volume: str, source: str, image: str) -> None:
        mount = _mount(volume, "/copy")
        try:
            archive = pack(source, gzip=False)
        except OSError as error:
            raise _unreadable(source, error) from error
        with archive, filler(self._engine, image, own_identity(), mount) as container:
            self.confirm([mount])
            self._engine.api.put_archive(container, "/copy", archive)

    def _is_copy(self, name: str) -> bool:
        return bool(name) and self._labels(name).get(LABEL) == "copy"

    def _labels(self, name: str) -> dict[str, str]:
        try:
            return self._engine.api.inspect_volume(name)["Labels"] or {}
        except NotFound:
            return {}

    def _remove(self, name: str) -> bool:
        """Tries to remove a volume. The engine refuses while a container has it."""
        try:
            self._engine.api.remove_volume(name)
        except APIError as error:
            return isinstance(error, NotFound)
        return True


def _mount(volume: str, target: str, labels: dict[str, str] | None = None) -> dict[str, Any]:
    options = {"NoCopy": True, "Labels": labels or {LABEL: "empty"}}
    return {"Type": "volume", "Source": volume, "Target": target, "ReadOnly": True, "VolumeOptions": options}


def seal_name(source: str) -> str:
    real = os.path.realpath(source)
    file = [] if os.path.isdir(real) else [os.path.basename(source), os.access(real, os.X_OK)]
    try:
        return f"proveout-mount-{fingerprint([digest_paths([real]), file])[:32]}"
    except OSError as error:
        raise _unreadable(source, error) from error


def _unreadable(source: str, error: OSError) -> Fault:
    message = N_("{source} cannot be copied to the Docker engine: {error}")
    return faults.bad_setting(message.format(source=source, error=error))
