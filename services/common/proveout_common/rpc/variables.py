"""Reads the services' settings from environment variables: addresses, numbers, files and tokens.

A wrong one is a Fault that names it. Where no token is set, a user's services and clients on loopback share
one that is kept in a private file.
"""

import contextlib
import ipaddress
import math
import os
import re
import secrets
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path

import grpc

from proveout_common.rpc.addresses import HostPort
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_

_LARGEST_FILE = 2**20
_SHORTEST_TOKEN = 16
_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})", re.ASCII)


def host_and_port(text: str) -> HostPort | None:
    found = _HOST_AND_PORT.fullmatch(text.strip())
    return HostPort(found[1] or found[2], int(found[3])) if found and int(found[3]) <= 65535 else None


def misconfigured(message: str) -> Fault:
    return Fault("bad-config", message, status=grpc.StatusCode.INVALID_ARGUMENT)


def listed(text: str) -> list[str]:
    """The entries of a list with commas or line breaks between them."""
    return [entry for part in re.split(r"[,\r\n]", text) if (entry := part.strip())]


def number(environ: Mapping[str, str], name: str, default: float, *, least: float = 0) -> float:
    if not (text := environ.get(name, "").strip()):
        return default
    with contextlib.suppress(ValueError):
        if least <= (value := float(text)) < math.inf:
            return value
    message = N_("{name} must be a number from {least} up, and it is {value}.")
    raise misconfigured(message.format(name=name, least=f"{least:g}", value=repr(text[:100])))


def switch(environ: Mapping[str, str], name: str) -> bool:
    text = environ.get(name, "").strip().lower()
    if text not in ("", "0", "1", "false", "true"):
        raise misconfigured(N_("Set {name} to 1 or 0.").format(name=name))
    return text in ("1", "true")


def file_content(environ: Mapping[str, str], name: str) -> bytes | None:
    """What is in the file that a variable names. None if it names none."""
    if not (path := environ.get(name, "").strip()):
        return None
    try:
        with open(os.path.expanduser(path), "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        reason = "over 1 MiB" if len(content) > _LARGEST_FILE else "" if content.strip() else "empty"
    except OSError as error:
        reason = str(error.strerror)
    if reason:
        # The value is not shown, since it may be the secret itself and not its path.
        message = N_("The file that {name} names cannot be used: {reason}.")
        raise misconfigured(message.format(name=name, reason=reason))
    return content


def text_of(content: bytes) -> str:
    """The text of a small file, which an editor or a shell on Windows may have saved."""
    wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    return content.decode("utf-16" if wide else "utf-8-sig", "replace")


def pem(environ: Mapping[str, str], name: str) -> bytes | None:
    if (content := file_content(environ, name)) is None:
        return None
    if "-----BEGIN " not in (text := text_of(content)):
        raise misconfigured(N_("The file that {name} names is not in PEM format.").format(name=name))
    return text.encode()


def is_token(text: str) -> bool:
    return len(text) >= _SHORTEST_TOKEN and bool(re.fullmatch(r"[!-~]+", text))


def tokens(environ: Mapping[str, str], service: str) -> list[str]:
    """A service's tokens. A server accepts any of them, and a client sends the first."""
    for name in (f"PROVEOUT_{service.upper()}_TOKEN", "PROVEOUT_TOKEN"):
        if not (found := listed(environ.get(name, ""))):
            name = f"{name}_FILE"
            found = listed(text_of(file_content(environ, name) or b""))
        if not all(map(is_token, found)):
            message = N_(
                "A token in {name} is too short or has a space: it needs 16 or more ASCII characters. "
                "`openssl rand -hex 24` makes one."
            )
            raise misconfigured(message.format(name=name))
        if found:
            return found
    return []


def own_token(environ: Mapping[str, str]) -> str:
    """The user's own token for loopback, from a private file that whoever needs it first makes.

    Raises Fault if that fails.
    """
    home = environ.get("HOME") or os.path.expanduser("~")
    path = Path(environ.get("XDG_STATE_HOME") or Path(home, ".local", "state"), "proveout", "token")
    try:
        if not path.exists():
            _create(path)
        with path.open("rb") as file:
            status, token = os.fstat(file.fileno()), file.read(1024).decode("ascii", "replace").strip()
    except OSError as error:
        message = N_("No token can be kept in {path}: {reason}. Set PROVEOUT_TOKEN instead.")
        raise misconfigured(message.format(path=path, reason=error.strerror)) from None
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or not is_token(token):
        message = N_("{path} is open to other users, or holds no token. Delete it, and a new one is made.")
        raise misconfigured(message.format(path=path))
    return token


def _create(path: Path) -> None:
    """Makes the token's file.

    A link appears whole and replaces nothing, so processes that start together agree.
    """
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, contextlib.suppress(FileExistsError):
        print(secrets.token_hex(24), file=draft, flush=True)
        os.link(draft.name, path)


def is_loopback(place: HostPort) -> bool:
    """Whether an address is on loopback. No name but localhost counts: gRPC might resolve it otherwise."""
    try:
        if place.host != "localhost":
            return ipaddress.ip_address(place.host).is_loopback
        return all(ipaddress.ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(*place))
    except (OSError, ValueError):
        return False
