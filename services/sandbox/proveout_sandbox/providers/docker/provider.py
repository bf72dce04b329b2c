"""The docker provider: a container whose first process is the guest, and that goes when the guest does."""

import asyncio
import contextlib
import functools
import ipaddress
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from docker.errors import APIError, NotFound

from proveout_common.rpc.addresses import is_loopback
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_common.text.templates import with_templates
from proveout_protos.guest_pb2 import FirewallRule, Start
from proveout_protos.model_pb2 import SandboxSettings
from proveout_protos.sandbox_pb2 import PrepareResponse, ProviderStatus, SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.mounts import Mounting
from proveout_sandbox.network_policy import (
    PRIVATE,
    Network,
    closed_networks,
    is_online,
    named_addresses,
    resolve,
)
from proveout_sandbox.provider import GuestStream, Listed, NewSandbox, Route
from proveout_sandbox.providers.docker import names
from proveout_sandbox.providers.docker.attachment import Attachment, attach
from proveout_sandbox.providers.docker.engine import Engine, explanation
from proveout_sandbox.providers.docker.images import Image, Images
from proveout_sandbox.providers.docker.volumes import GUEST, GuestVolume, MountVolumes
from proveout_sandbox.providers.janitor import Janitor
from proveout_sandbox.threads import in_daemon_thread, in_thread

_DEFAULT_IMAGE = "python:3.12-slim"
# Well within the 1,023 containers that a bridge takes, and the 1,024 files that a process may have open.
_CAPACITY = 256
_MOST_PROCESSES = 4096
# A dataset may have an image for each of its tasks.
_MOST_FETCHING = 4
_LONGEST_START = 120.0
_LEAST_MEMORY = 6 * 1024 * 1024
_ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY")
# The Docker command refuses to make a terminal when its input is not one.
_ENTER = (
    "/bin/sh",
    "-c",
    'if [ -t 0 ]; then tty=--tty; fi; exec docker exec --interactive $tty "$@"',
    "enter",
)
_SHELL = ("sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi")


class DockerProvider(Mounting):
    # An engine starts containers no faster for being asked for more.
    max_creating = 16

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._engine = Engine(environ)
        self._images = Images(self._engine)
        self._volume = GuestVolume(self._engine)
        self._mounts = MountVolumes(self._engine)
        self._firewall = Firewall(self._engine)
        self._fetching: dict[tuple[object, ...], asyncio.Task[Image | None]] = {}
        self._fetch_slots = asyncio.Semaphore(_MOST_FETCHING)
        self._known_images: dict[str, Image] = {}
        # By sandbox id. Empty while the engine has not said whether it made the container.
        self._containers: dict[str, str] = {}
        self._hiring = threading.Lock()
        self._janitor: Janitor | None = None

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        _check(settings)
        key = (settings.dockerfile, settings.image, settings.verbatim, settings.image_timeout, dry_run)
        if key not in self._fetching:
            fetch = self._fetching[key] = asyncio.create_task(self._fetch(settings, dry_run))
            # Marks a failure as seen, since every caller that waited for it may have gone.
            fetch.add_done_callback(lambda _: self._fetching.pop(key).cancelled() or fetch.exception())
        image = await asyncio.shield(self._fetching[key])
        if image:
            self._known_images[image.id] = image
            if settings.mounts and not dry_run:
                await in_daemon_thread(self._copy_mounts, settings, image.id)
        return PrepareResponse(image_id=image.id if image else "", default_concurrency=10, capacity=_CAPACITY)

    async def create(self, sandbox: NewSandbox) -> Start:
        _check(sandbox.settings)
        return await in_thread(self._create, sandbox)

    async def connect(self, sandbox_id: str) -> GuestStream:
        container = self._containers[sandbox_id]
        reader, writer = await asyncio.open_connection(sock=await in_thread(self._start, container))
        return Attachment(reader, writer, self._engine, container)

    async def keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        return await in_thread(self._keep, sandbox_id, expires_at)

    async def destroy(self, sandbox_id: str) -> None:
        await in_thread(self._destroy, sandbox_id)

    async def list(self) -> Sequence[Listed]:
        found = await in_daemon_thread(self._find, names.SANDBOX_LABEL)
        return [Listed(self._info(one), one.owner, _is_abandoned(one)) for one in found]

    def route(self) -> Route:
        return Route()

    async def prune_mounts(self, *, everything: bool) -> None:
        await in_daemon_thread(self._prune_mounts, everything)

    async def check(self) -> ProviderStatus:
        try:
            async with asyncio.timeout(20):
                version = await in_daemon_thread(self._engine.version)
        except TimeoutError:
            message = N_("The Docker engine does not answer.")
            return with_templates(ProviderStatus, detail=message, remedy=N_("Restart the engine."))
        except faults.Unavailable as fault:
            return fault.provider_status
        except Fault as fault:
            return with_templates(
                ProviderStatus, detail=str(fault), remedy=N_("Ask for access to the engine.")
            )
        detail = N_("Docker {version} on {system}/{processor}.").format(
            version=version["Version"], system=version["Os"], processor=version["Arch"]
        )
        if version["Os"] != "linux":
            return with_templates(
                ProviderStatus, detail=detail, remedy=N_("Switch the engine to Linux containers.")
            )
        return with_templates(ProviderStatus, usable=True, isolates=True, detail=detail)

    async def close(self) -> None:
        for fetch in self._fetching.values():
            fetch.cancel()
        if self._janitor and not self._containers:
            await in_thread(self._janitor.dismiss)
        self._engine.close()

    async def _fetch(self, settings: SandboxSettings, dry_run: bool) -> Image | None:
        seconds, name = settings.image_timeout or None, settings.image or _DEFAULT_IMAGE
        images = Images(self._engine, seconds)
        # An image that is there waits for no build.
        if not settings.dockerfile and (image := await in_daemon_thread(images.find, name)):
            return image
        try:
            async with self._fetch_slots, asyncio.timeout(seconds):
                if settings.dockerfile:
                    return await in_daemon_thread(
                        images.built, settings.dockerfile, dry_run, settings.verbatim
                    )
                return await in_daemon_thread(images.pulled, name, dry_run)
        except TimeoutError:
            message = N_("The image of {source} was not ready within its limit of {seconds} s.")
            text = message.format(source=settings.dockerfile or name, seconds=f"{seconds:g}")
            raise faults.halting("image-build-failed", text) from None
        finally:
            images.abandoned.set()

    def _copy_mounts(self, settings: SandboxSettings, image_id: str) -> None:
        with self._engine.failing_as(self._creation_refused):
            self._mounts.mounts(settings.mounts, image_id, look_again=True)

    def _prune_mounts(self, everything: bool) -> None:
        with self._engine.failing_as(self._engine.refused):
            self._mounts.prune(everything=everything)

    def _create(self, sandbox: NewSandbox) -> Start:
        api, settings, image = self._engine.api, sandbox.settings, self._image(sandbox.image_id)
        user = settings.user or image.user
        unnamed = "/" if settings.verbatim else "/workspace"
        workdir = settings.workdir or (image.workdir if image.workdir.strip("/") else unnamed)
        with self._engine.failing_as(self._creation_refused):
            mounts = self._mounts.mounts(settings.mounts, image.id)
        firewall = self._firewall.rules(settings) if is_online(settings) else []
        config = {
            "Image": image.id,
            "Entrypoint": [GUEST],
            "Cmd": ["serve", "--watch-memory"],
            "User": "0:0",
            "WorkingDir": "/",
            "Env": [f"PROVEOUT_IMAGE={image.config}"] if settings.verbatim else None,
            "Healthcheck": {"Test": ["NONE"]},
            # StdinOnce closes the guest's stdin when this process's connection closes, however that comes.
            **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
            "Labels": names.container_labels(
                sandbox.id, sandbox.owner, user=user, workdir=workdir, labels=sandbox.labels
            ),
            "HostConfig": _host_config(settings) | {"Mounts": [self._volume.mount(), *mounts]},
        }
        with self._hiring:
            self._janitor = self._janitor or Janitor("docker", self._engine.environ)
        self._containers[sandbox.id] = ""
        with self._engine.failing_as(self._creation_refused):
            container = api.create_container_from_config(config, names.container_name(sandbox.id))["Id"]
            self._containers[sandbox.id] = container
            self._volume.ensure(container, image.id, sandbox.owner)
            self._mounts.confirm(mounts)
        return Start(workdir=workdir, user=user, firewall=firewall)

    def is_nearby(self) -> bool:
        return self._engine.is_on_a_unix_socket

    def _image(self, image_id: str) -> Image:
        image = self._known_images.get(image_id) or self._images.find(image_id)
        if image is None:
            raise _image_gone(image_id)
        self._known_images[image_id] = image
        return image

    def _creation_refused(self, error: APIError) -> Fault:
        said = explanation(error)
        if error.status_code in (401, 403):
            return self._engine.refused(error)
        if error.status_code == 404 and "no such image" in said.lower():
            return _image_gone(said.rpartition(" ")[2])
        if error.status_code == 400:
            return faults.bad_setting(f"The Docker engine refused the sandbox's settings: {said}")
        return faults.create_failed(f"The Docker engine could not create the sandbox: {said}")

    def _start(self, container: str) -> socket.socket:
        refusal = _saying(faults.create_failed, "The Docker engine could not start the sandbox")
        with self._engine.failing_as(refusal), contextlib.ExitStack() as undo:
            undo.callback(self._volume.doubt)
            attached = undo.enter_context(attach(self._engine, container))
            self._engine.api.start(container)
            undo.pop_all()
        return attached

    def _keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        refusal = _saying(functools.partial(Fault, "sandbox-keep-failed"), "The sandbox could not be kept")
        with self._engine.failing_as(refusal):
            self._engine.api.rename(
                self._containers[sandbox_id], names.container_name(sandbox_id, expires_at)
            )
        for container in self._find(f"{names.SANDBOX_LABEL}={sandbox_id}"):
            del self._containers[sandbox_id]
            return self._info(container)
        raise faults.lost(N_("The sandbox ended as it was being kept."))

    def _destroy(self, sandbox_id: str) -> None:
        if known := self._containers.get(sandbox_id):
            self._remove(known)
        else:
            for container in self._find(f"{names.SANDBOX_LABEL}={sandbox_id}"):
                self._remove(container.id)
        self._containers.pop(sandbox_id, None)

    def _remove(self, container: str) -> None:
        api = self._engine.api
        refusal = _saying(faults.destroy_failed, "The Docker engine could not remove it")
        with self._engine.failing_as(refusal), contextlib.suppress(NotFound):
            try:
                api.remove_container(container, v=True, force=True)
            except APIError as error:
                # A conflict means that the container is removing itself.
                if error.status_code != 409:
                    raise
                api.wait(container, timeout=60, condition="removed")

    def _find(self, label: str) -> Sequence[names.Container]:
        with self._engine.failing_as(self._engine.refused):
            listed = self._engine.api.containers(all=True, filters={"label": label})
        return [container for container in map(names.recognise, listed) if container]

    def _info(self, container: names.Container) -> SandboxInfo:
        info = container.info
        if info.HasField("expires_at"):
            environ = self._engine.environ
            variables = [f"{name}={environ[name]}" for name in _ENGINE_VARIABLES if name in environ]
            place = ["--user", container.user or "0:0", "--workdir", info.workdir, container.id[:12]]
            info.enter_argv.extend(["/usr/bin/env", *variables, *_ENTER, *place, *_SHELL])
        return info


def _is_abandoned(container: names.Container) -> bool:
    """Whether a container was made long ago and never started.

    One that has started ends with its broker. An owner that is only slow will create another.
    """
    return not container.has_started and time.time() - container.info.created_at > _LONGEST_START


def _check(settings: SandboxSettings) -> None:
    if settings.image and settings.dockerfile:
        message = N_("A Docker sandbox takes an image or a dockerfile, not both. Leave one out.")
        raise faults.bad_setting(message)
    if settings.HasField("memory_bytes") and not _LEAST_MEMORY <= settings.memory_bytes < 2**63:
        message = N_("A Docker sandbox cannot have {given} bytes of memory. Give it at least 6 MiB.")
        raise faults.bad_setting(message.format(given=settings.memory_bytes))
    if settings.HasField("cpus") and settings.cpus < 0.01:
        message = N_("A Docker sandbox needs at least 0.01 cpus, not {given}.")
        raise faults.bad_setting(message.format(given=settings.cpus))
    if settings.options:
        message = N_("A Docker sandbox has no option {name}. Leave it out.")
        raise faults.bad_setting(message.format(name=repr(min(settings.options))))


def _host_config(settings: SandboxSettings) -> dict[str, Any]:
    config: dict[str, Any] = {
        "AutoRemove": True,
        "Init": False,
        # A log driver would write the whole stream, with its files and secrets, to the engine's disk.
        "LogConfig": {"Type": "none"},
        "NetworkMode": "bridge" if is_online(settings) else "none",
        "PidsLimit": _MOST_PROCESSES,
    }
    if is_online(settings):
        # The guest gives the first up once it has set the firewall. Raw packets would pass that by.
        config |= {"CapAdd": ["NET_ADMIN"], "CapDrop": ["NET_RAW"]}
    if settings.HasField("cpus"):
        config["NanoCpus"] = round(settings.cpus * 1e9)
    if settings.HasField("memory_bytes"):
        config["Memory"] = config["MemorySwap"] = settings.memory_bytes
    return config


def _image_gone(image_id: str) -> Fault:
    message = N_("The image {image} is no longer on the Docker engine. Run again.")
    return faults.halting("image-not-found", message.format(image=image_id))


def _saying(fault: Callable[[str], Fault], what: str) -> Callable[[APIError], Fault]:
    return lambda error: fault(f"{what}: {explanation(error)}")


class Firewall:
    """Makes the rules that keep a container from its host and from other containers.

    The container's guest sets them. These methods block.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def rules(self, settings: SandboxSettings) -> list[FirewallRule]:
        rules = []
        for named in named_addresses(settings):
            if is_loopback(named.host):
                continue
            if not (addresses := resolve(named.host)):
                message = N_(
                    "The name in {address} was not found. Correct `network`: this machine is localhost there."
                )
                raise faults.bad_setting(message.format(address=named))
            rules += [_rule(ipaddress.ip_network(address), named.port) for address in addresses]
        return rules + [_rule(block) for block in dict.fromkeys([*closed_networks(), *self._engines_own])]

    @functools.cached_property
    def _engines_own(self) -> list[Network]:
        """The bridge and, if the engine's host is not this one, wherever that host could be."""
        api = self._engine.api
        with self._engine.failing_as(self._engine.refused):
            ranges = api.inspect_network("bridge")["IPAM"]["Config"] or ()
            kernel = api.version().get("KernelVersion")
        bridge = [ipaddress.ip_network(one["Subnet"], strict=False) for one in ranges]
        is_here = self._engine.is_on_a_unix_socket and kernel == os.uname().release
        # A broker in a container, or beside a rootless engine, does not see the bridge.
        if is_here and bridge and bridge[0] in closed_networks():
            return bridge
        is_tcp = not api.base_url.startswith("http+docker:")
        host = urlsplit(api.base_url if is_tcp else self._engine.environ.get("DOCKER_HOST", "")).hostname
        addresses = resolve(host) if host else []
        return [*bridge, *PRIVATE, *map(ipaddress.ip_network, addresses)]


def _rule(block: Network, open_port: int = 0) -> FirewallRule:
    return FirewallRule(
        address=block.network_address.packed, prefix_length=block.prefixlen, open_port=open_port
    )
