"""What a sandbox on macOS may do, as a profile for sandbox-exec."""

import contextlib
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from proveout_common.text.i18n import N_
from proveout_core import GUEST_BINARY
from proveout_protos.model_pb2 import SandboxSettings
from proveout_sandbox.network_policy import named_loopback
from proveout_sandbox.providers.local import isolation

_PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM = (
    "/usr", "/bin", "/sbin", "/nix/store", "/System/Library", "/System/Volumes/Preboot/Cryptexes",
    "/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Applications/Xcode.app", "/opt/homebrew",
    "/var/db/dyld", "/var/db/timezone", "/var/select",
)  # fmt: skip
# A profile is fixed at the start, so the ports of the proxy, gateways and trace export are taken before it.
_TUNNELS = 12
_PROFILE = """
(version 1)
(deny default)
(allow process-fork process-exec process-info-listpids)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow pseudo-tty ipc-posix-sem)
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(allow network-inbound (local tcp "localhost:*"))
"""


class SandboxExec:
    name = "sandbox-exec"

    def __init__(self, environ: Mapping[str, str]) -> None:
        if environ.get("PROVEOUT_SANDBOX_EXEC") == "off":
            raise isolation.Unusable(N_("PROVEOUT_SANDBOX_EXEC is off."))
        self._hidden = hidden = isolation.hidden_folders(environ)
        settings = isolation.in_etc([*isolation.SETTINGS, *isolation.NETWORK_SETTINGS])
        shown: list[Path | str] = [*_SYSTEM, *settings, GUEST_BINARY, *isolation.python_folders(hidden)]
        self._readable = isolation.readable(shown, hidden)
        trial = self._command(Path("/var/empty"), SandboxSettings(), [1])
        isolation.try_out(self.name, [*trial, *isolation.PYTHON_TRIAL])

    def guest_command(
        self, folder: Path, settings: SandboxSettings, closing: contextlib.ExitStack
    ) -> tuple[list[str], list[int]]:
        listeners = [closing.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(_TUNNELS)]
        command = self._command(folder, settings, [listener.getsockname()[1] for listener in listeners])
        inherited = [listener.fileno() for listener in listeners]
        options = [word for fd in inherited for word in ("--listener", str(fd))]
        return [*command, GUEST_BINARY, "serve", *options], inherited

    def shell_command(self, folder: Path, settings: SandboxSettings) -> list[str]:
        return self._command(folder, settings, [])

    def _command(self, folder: Path, settings: SandboxSettings, ports: Sequence[int]) -> list[str]:
        """The sandbox-exec command. Paths are parameters, so that none needs quoting."""
        mounts = isolation.readable((mount.source for mount in settings.mounts), self._hidden)
        rights = dict.fromkeys([*self._readable, *mounts, f"{folder}/bin"], "file-read* file-map-executable")
        own = "file-read* file-map-executable file-write* network-bind network-inbound network-outbound"
        rights |= {f"{folder}/{name}": own for name in isolation.OWN_FOLDERS}
        rules = [f'(allow {what} (subpath (param "P{n}")))' for n, what in enumerate(rights.values())]
        reached = [*ports, *named_loopback(settings)]
        rules += [f'(allow network-outbound (remote tcp "localhost:{port}"))' for port in reached]
        parameters = [word for n, path in enumerate(rights) for word in ("-D", f"P{n}={path}")]
        return [_PROGRAM, "-p", _PROFILE + "\n".join(rules), *parameters]
