"""The token that a user's services and clients share on loopback, where they are given none."""

import contextlib
import ipaddress
import os
import secrets
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path

from proveout_common.rpc import variables
from proveout_common.rpc.variables import HostPort
from proveout_common.text.i18n import N_


def own_token(environ: Mapping[str, str]) -> str:
    """Reads it from its private file, which whoever needs it first makes. Raises Fault if that fails."""
    home = environ.get("HOME") or os.path.expanduser("~")
    path = Path(environ.get("XDG_STATE_HOME") or Path(home, ".local", "state"), "proveout", "token")
    try:
        if not path.exists():
            _create(path)
        with path.open("rb") as file:
            status, token = os.fstat(file.fileno()), file.read(1024).decode("ascii", "replace").strip()
    except OSError as error:
        message = N_("No token can be kept in {path}: {reason}. Set PROVEOUT_TOKEN instead.")
        raise variables.misconfigured(message.format(path=path, reason=error.strerror)) from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or not variables.is_token(token):
        message = N_("{path} is open to other users, or holds no token. Delete it, and a new one is made.")
        raise variables.misconfigured(message.format(path=path))
    return token


def _create(path: Path) -> None:
    """A link appears whole and replaces nothing, so processes that start together agree."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, contextlib.suppress(FileExistsError):
        print(secrets.token_hex(24), file=draft, flush=True)
        os.link(draft.name, path)


def is_loopback(place: HostPort) -> bool:
    """Any other name could resolve differently when gRPC looks it up."""
    try:
        if place.host != "localhost":
            return ipaddress.ip_address(place.host).is_loopback
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(*place))
    except (OSError, ValueError):
        return False
