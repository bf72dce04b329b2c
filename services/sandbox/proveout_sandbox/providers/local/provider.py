"""The local provider: a guest on this host, isolated in the first way that works here."""

import asyncio
import contextlib
import json
import os
import shlex
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_, sentences
from proveout_common.text.templates import new_warning, with_templates
from proveout_core import GUEST_BINARY
from proveout_protos.guest_pb2 import Start
from proveout_protos.model_pb2 import Mount, SandboxSettings
from proveout_protos.sandbox_pb2 import PrepareResponse, ProviderStatus, SandboxInfo
from proveout_sandbox import faults
from proveout_sandbox.channel import SocketStream
from proveout_sandbox.mounts import Mounting, mount_path
from proveout_sandbox.network_policy import is_online
from proveout_sandbox.provider import GuestStream, Listed, NewSandbox, Route
from proveout_sandbox.providers.local import bubblewrap
from proveout_sandbox.providers.local.bubblewrap import Bubblewrap
from proveout_sandbox.providers.local.isolation import (
    OWN_FOLDERS,
    Isolation,
    Unusable,
    missing_python_names,
    python_environment,
)
from proveout_sandbox.providers.local.landlock import Landlock
from proveout_sandbox.providers.local.sandbox_exec import SandboxExec
from proveout_sandbox.providers.local.supervisor import (
    MARK,
    Supervisor,
    clear_remains,
    is_supervising,
    stop_detached,
)
from proveout_sandbox.threads import in_thread

FOLDER_PREFIX = "proveout-sandbox-"
# Each holds two of the broker's file descriptors, of which many systems allow 1,024.
_CAPACITY = 256
_IS_MAC = sys.platform == "darwin"
_WAYS: Sequence[Callable[[Mapping[str, str]], Isolation]] = (
    [SandboxExec] if _IS_MAC else [Bubblewrap, Landlock]
)
_HOMEBREW = "/opt/homebrew/bin"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_RESERVED = ("bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "sbin", "usr", ".proveout")
_SHELL = ("/bin/sh", "-c", 'cd "$0" && if command -v bash >/dev/null; then exec bash; else exec sh; fi')
_REMEDY = N_(
    "On Linux, install the bubblewrap package and allow unprivileged user namespaces. "
    "On any system, docker() isolates."
)


@dataclass
class Record:
    """The file in a sandbox's folder by which any broker of the same user finds it."""

    id: str
    owner: str
    supervisor: int
    workdir: str
    labels: dict[str, str]
    created_at: float
    expires_at: float | None = None
    enter_argv: list[str] = field(default_factory=list)

    def info(self) -> SandboxInfo:
        return SandboxInfo(
            id=self.id,
            workdir=self.workdir,
            labels=self.labels,
            created_at=self.created_at,
            expires_at=self.expires_at,
            enter_argv=self.enter_argv,
        )


def write_record(folder: Path, record: Record) -> None:
    (folder / "record.new").write_text(json.dumps(vars(record)))
    (folder / "record.new").replace(folder / "record")


def read_record(folder: Path) -> Record | None:
    """Reads a folder's Record. None unless the folder is this user's: anybody can make one there."""
    try:
        status = folder.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            return None
        record = Record(**json.loads((folder / "record").read_text()))
    except (OSError, ValueError, TypeError):
        return None
    return record if folder.name == FOLDER_PREFIX + record.id else None


@dataclass(frozen=True)
class _Running:
    supervisor: Supervisor
    record: Record
    env: dict[str, str]
    settings: SandboxSettings


class _Stream(SocketStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, supervisor: Supervisor):
        super().__init__(reader, writer)
        self._supervisor = supervisor

    async def cause_of_end(self) -> Fault:
        return faults.guest_exited(*self._supervisor.last_words())


class LocalProvider(Mounting):
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.max_creating = max(8, 2 * (os.cpu_count() or 1))
        named = environ.get("TMPDIR", "")
        self._temporary = Path(named if os.path.isdir(named) else tempfile.gettempdir()).resolve()
        # It holds the other sandboxes.
        hidden = os.pathsep.join([environ.get("PROVEOUT_HIDE", ""), str(self._temporary)])
        self._environ = {**environ, "PROVEOUT_HIDE": hidden}
        self._probing = threading.Lock()
        self._probed: Isolation | Unusable | None = None
        self._running: dict[str, _Running] = {}

    async def prepare(self, settings: SandboxSettings, *, dry_run: bool) -> PrepareResponse:
        isolation = self._probed or await in_thread(self._isolation)
        _check(settings, isolation)
        name = f"local/{sys.implementation.name}-{sys.version_info.major}.{sys.version_info.minor}"
        prepared = PrepareResponse(default_concurrency=10, capacity=_CAPACITY)
        if isinstance(isolation, Unusable):
            risk = N_(
                "Local sandboxes do not isolate here: what runs in them can read and change your files."
            )
            message = sentences(risk, str(isolation), _REMEDY)
            prepared.image_id = f"{name}/bare"
            prepared.warnings.append(new_warning("sandbox-not-isolated", message))
        else:
            prepared.image_id = f"{name}/{'isolated' if isinstance(isolation, Bubblewrap) else 'confined'}"
        return prepared

    async def create(self, sandbox: NewSandbox) -> Start:
        try:
            return await in_thread(self._create, sandbox)
        except PermissionError as error:
            message = N_(
                "A local sandbox cannot be made in {folder}: {reason}. Set TMPDIR to another."
            ).format(folder=self._temporary, reason=error)
            raise faults.halting("provider-unavailable", message) from error
        except OSError as error:
            message = N_("A local sandbox could not be made in {folder}: {reason}.").format(
                folder=self._temporary, reason=error
            )
            raise faults.create_failed(message) from error

    async def connect(self, sandbox_id: str) -> GuestStream:
        supervisor = self._running[sandbox_id].supervisor
        reader, writer = await asyncio.open_connection(sock=supervisor.hand_over_socket())
        stream = _Stream(reader, writer, supervisor)
        stream.write(b"\n")
        return stream

    async def keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        try:
            return await in_thread(self._keep, sandbox_id, expires_at)
        except OSError as error:
            message = N_("The sandbox could not be kept: {reason}.")
            raise Fault("sandbox-keep-failed", message.format(reason=error)) from error

    async def destroy(self, sandbox_id: str) -> None:
        await in_thread(self._destroy, sandbox_id)

    async def list(self) -> Sequence[Listed]:
        return await in_thread(self._list)

    def route(self) -> Route:
        is_isolated = not isinstance(self._probed, Unusable)
        return Route(needs_proxy=is_isolated, has_own_loopback=isinstance(self._probed, Bubblewrap))

    def mount_path(self, mount: Mount) -> str:
        """Where a mount appears. Without bubblewrap, that is its place on the host."""
        return mount_path(mount) if isinstance(self._probed, Bubblewrap) else mount.source

    async def check(self) -> ProviderStatus:
        isolation = await in_thread(self._isolation)
        if not os.access(GUEST_BINARY, os.X_OK):
            return with_templates(
                ProviderStatus, detail=f"{GUEST_BINARY} cannot be run.", remedy=N_("Reinstall proveout.")
            )
        if isinstance(isolation, Unusable):
            detail = sentences(N_("Not isolated, so refused without allow_unisolated=True."), str(isolation))
            return with_templates(ProviderStatus, usable=True, detail=detail, remedy=_REMEDY)
        message = N_("Isolated by {program}.")
        return with_templates(
            ProviderStatus, usable=True, isolates=True, detail=message.format(program=isolation.name)
        )

    async def close(self) -> None:
        """Does nothing, since nothing is held but the sandboxes."""

    def _folder(self, sandbox_id: str) -> Path:
        return self._temporary / (FOLDER_PREFIX + sandbox_id)

    def _isolation(self) -> Isolation | Unusable:
        with self._probing:
            self._probed = self._probed or _find_isolation(self._environ)
            return self._probed

    def is_nearby(self) -> bool:
        return True

    def _create(self, sandbox: NewSandbox) -> Start:
        isolation, settings, folder = self._isolation(), sandbox.settings, self._folder(sandbox.id)
        _check(settings, isolation)
        if isinstance(isolation, Bubblewrap):
            start = Start(workdir=bubblewrap.workdir(settings))
            env = _environment(sandbox.id, bubblewrap.HOME, "/tmp", bubblewrap.PYTHON_LINKS)
        else:
            start = Start(workdir=f"{folder}/work")
            env = _environment(sandbox.id, f"{folder}/home", f"{folder}/tmp", f"{folder}/bin")
        is_confined = not isinstance(isolation, Bubblewrap | Unusable)
        if is_confined:
            start.own_folders.extend(f"{folder}/{name}" for name in OWN_FOLDERS)
            # These programs stop at a file of settings that they can see and cannot read.
            env |= {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "SYSTEM_WGETRC": os.devnull}
        with contextlib.ExitStack() as closing:
            if isinstance(isolation, Unusable):
                supervisor = Supervisor(folder, [GUEST_BINARY, "serve"], env, [])
            else:
                command, inherited = isolation.guest_command(folder, settings, closing)
                supervisor = Supervisor(folder, command, env, inherited)
        labels = dict(sandbox.labels)
        record = Record(sandbox.id, sandbox.owner, supervisor.pid, start.workdir, labels, time.time())
        self._running[sandbox.id] = _Running(supervisor, record, env, settings)
        _make_folder(folder, record)
        if is_confined:
            # A login shell reads the host's /etc/profile, which sets another.
            path = settings.env.get("PATH", env["PATH"])
            (folder / "home/.profile").write_text(f"PATH={shlex.quote(path)}\n")
        return start

    def _keep(self, sandbox_id: str, expires_at: float) -> SandboxInfo:
        running, isolation, folder = self._running[sandbox_id], self._isolation(), self._folder(sandbox_id)
        record = running.record
        variables = [f"{name}={value}" for name, value in running.env.items()]
        record.enter_argv = ["/usr/bin/env", "-i", *variables, "TERM=xterm"]
        if not isinstance(isolation, Unusable):
            record.enter_argv += isolation.shell_command(folder, running.settings)
        record.enter_argv += [*_SHELL, record.workdir]
        record.expires_at = expires_at
        write_record(folder, record)
        self._running.pop(sandbox_id).supervisor.detach()
        return record.info()

    def _destroy(self, sandbox_id: str) -> None:
        folder = self._folder(sandbox_id)
        if running := self._running.pop(sandbox_id, None):
            # On macOS even an orderly end can miss a daemon, since the guest cannot adopt orphans.
            if running.supervisor.stop() and not _IS_MAC:
                return
        elif record := read_record(folder):
            stop_detached(record.supervisor, folder)
        clear_remains(sandbox_id, folder)

    def _list(self) -> Sequence[Listed]:
        found = []
        for folder in self._temporary.glob(f"{FOLDER_PREFIX}*"):
            if record := read_record(folder):
                # A restart of the host leaves the folder of a kept sandbox, and nothing else of it.
                if record.expires_at is not None and not is_supervising(record.supervisor, folder):
                    record.expires_at, record.enter_argv = None, []
                found.append(Listed(record.info(), record.owner))
        return found


def _find_isolation(environ: Mapping[str, str]) -> Isolation | Unusable:
    reasons = []
    for way in _WAYS:
        try:
            return way(environ)
        except Unusable as unusable:
            reasons.append(str(unusable))
    return Unusable(sentences(*reasons))


def _make_folder(folder: Path, record: Record) -> None:
    folder.mkdir(mode=0o700)
    write_record(folder, record)
    for name in OWN_FOLDERS:
        os.mkdir(f"{folder}/{name}")
    for name in missing_python_names():
        (folder / "bin").mkdir(exist_ok=True)
        (folder / "bin" / name).symlink_to(sys.executable)


def _environment(sandbox_id: str, home: str, temporary: str, python_links: str) -> dict[str, str]:
    first = [python_links] if missing_python_names() else []
    path = ":".join(
        [*first, os.path.dirname(sys.executable), *([_HOMEBREW] if _IS_MAC else []), _SYSTEM_PATH]
    )
    language = "en_US.UTF-8" if _IS_MAC else "C.UTF-8"
    own = {"PATH": path, "HOME": home, "TMPDIR": temporary, "LANG": language, MARK: sandbox_id}
    return own | python_environment()


def _check(settings: SandboxSettings, isolation: Isolation | Unusable) -> None:
    given = {
        "image": settings.image,
        "dockerfile": settings.dockerfile,
        "cpus": settings.HasField("cpus"),
        "memory": settings.HasField("memory_bytes"),
        "user": settings.user,
    }
    if refused := [name for name, value in given.items() if value]:
        problem = N_("A local sandbox cannot honour `{name}`. Leave that setting out, or use docker().")
        raise faults.bad_setting(problem.format(name=refused[0]))
    if settings.options:
        problem = N_("A local sandbox has no option {name}. Leave it out.")
        raise faults.bad_setting(problem.format(name=repr(min(settings.options))))
    if isinstance(isolation, Unusable):
        if not settings.allow_unisolated:
            message = N_(
                "Nothing here can keep a local sandbox from your files. {reasons_message} "
                "Install bubblewrap and allow unprivileged user namespaces, use docker(), "
                "or accept the risk with local(allow_unisolated=True)."
            )
            raise faults.halting("provider-unavailable", message.format(reasons_message=isolation))
        if not is_online(settings):
            message = N_("A local sandbox cannot honour `network` without isolation.")
            raise faults.bad_setting(sentences(message, str(isolation), _REMEDY))
    if settings.workdir:
        if not isinstance(isolation, Bubblewrap):
            message = N_("A local sandbox cannot honour `workdir` without bubblewrap.")
            raise faults.bad_setting(sentences(message, _REMEDY))
        parts = PurePosixPath(os.path.normpath(settings.workdir)).parts
        if len(parts) < 2 or parts[1] in _RESERVED:
            raise faults.bad_setting(
                N_(
                    "A local sandbox cannot work in {folder}, which is the system's and read-only. "
                    "Choose a folder such as /workspace or /app."
                ).format(folder=settings.workdir)
            )
