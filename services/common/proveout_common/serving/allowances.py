"""What the operator of a service lets its clients ask of its host, its network and its keys.

An embedded service has none of these limits: its client is the user whose host it is.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

import grpc

from proveout_common.model_apis.upstream import VENDORS
from proveout_common.rpc import variables
from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import FAILURE_SCOPE_EXPERIMENT

# Only what every parser of URLs reads alike: no user, escape, backslash, parameter or segment of dots.
_PLAIN_URL = re.compile(
    r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?"
    r"(?:/(?!\.+(?:[/?]|$))[\w.~:@+=,-]*)*(?:\?[!\"$-~]*)?",
    re.ASCII | re.IGNORECASE,
)


def not_allowed(message: str) -> Fault:
    return Fault(
        "not-allowed", message, status=grpc.StatusCode.PERMISSION_DENIED, scope=FAILURE_SCOPE_EXPERIMENT
    )


class _Url(NamedTuple):
    origin: tuple[str, str | None, int]
    segments: tuple[str, ...]
    query: str

    def covers(self, other: "_Url") -> bool:
        """Whether the other lies under this URL. The query counts, since some proxies route by it."""
        start = other.segments[: len(self.segments)]
        return (self.origin, self.segments, self.query) == (other.origin, start, other.query)


class Allowances:
    """The folders that a service may read, and the endpoints that it may call with each key."""

    def __init__(self, service: str, environ: Mapping[str, str]) -> None:
        """Raises Fault if a setting is wrong."""
        self._service = service
        self._folders = _folders(environ)
        self._endpoints = _vendor_endpoints(environ) + _listed_endpoints(environ)
        self._headers = variables.listed(environ.get("PROVEOUT_ALLOW_HEADERS", "").lower())

    @property
    def key_variables(self) -> set[str]:
        return {variable for _, variable in self._endpoints if variable}

    def check_path(self, path: str) -> None:
        """Raises Fault unless the path, and what its links lead to, are in an allowed folder.

        The refusal is the same whether or not the path exists.
        """
        parts = PurePosixPath(path)
        is_plain = parts.is_absolute() and ".." not in parts.parts and "\0" not in path
        if not (is_plain and self._holds(path) and self._holds(os.path.realpath(path))):
            message = N_(
                "The {service} service may not read {path} on its host. Use an image that has what the "
                "sandbox needs, or put it at that path there and add its folder to that service's "
                "PROVEOUT_ALLOW_PATHS."
            )
            raise not_allowed(message.format(service=self._service, path=path[:500]))

    def check_endpoint(self, url: str, key_variable: str) -> None:
        """Raises Fault unless the URL may be called with that key.

        Call this before the key is read, so that a refusal does not tell which variables are set.
        """
        if asked := _parse(url):
            for endpoint, variable in self._endpoints:
                if endpoint.covers(asked) and key_variable in ("", variable):
                    return
        address = url.partition("?")[0][:300]
        if key_variable:
            message = N_(
                "The {service} service may not send the key in {variable} to {address}. "
                'To allow it, add "{entry}" to that service\'s PROVEOUT_ALLOW_ENDPOINTS.'
            )
        else:
            message = N_(
                "The {service} service may not call {address}. "
                'To allow it, add "{entry}" to that service\'s PROVEOUT_ALLOW_ENDPOINTS.'
            )
        # What is not shaped like a variable's name may be a key, put there by mistake.
        shown = key_variable if re.fullmatch(r"|[A-Za-z_]\w{0,31}|[A-Z_][A-Z0-9_]*", key_variable) else "…"
        entry = f"{address}{'?…' if '?' in url else ''} {shown}".strip()
        raise not_allowed(message.format(service=self._service, variable=shown, address=address, entry=entry))

    def check_headers(self, names: Iterable[str]) -> None:
        """Raises Fault unless a client may set these. Host, and those that some proxies route by, would take
        a request elsewhere."""
        for name in sorted(names):
            if name.lower() not in self._headers:
                message = N_(
                    "The {service} service may not send the header {name}. "
                    "To allow it, add it to that service's PROVEOUT_ALLOW_HEADERS."
                )
                raise not_allowed(message.format(service=self._service, name=name[:100]))

    def _holds(self, path: str) -> bool:
        return any(PurePosixPath(path).is_relative_to(folder) for folder in self._folders)


def _folders(environ: Mapping[str, str]) -> list[str]:
    named = variables.listed(environ.get("PROVEOUT_ALLOW_PATHS", ""))
    if not all(map(os.path.isabs, named)):
        raise variables.misconfigured(N_("Each entry of PROVEOUT_ALLOW_PATHS must be an absolute path."))
    return [form(folder) for folder in named for form in (os.path.normpath, os.path.realpath)]


def _vendor_endpoints(environ: Mapping[str, str]) -> list[tuple[_Url, str]]:
    """A vendor's usual key may go where that vendor's SDK would send it.

    AWS credentials are no such key: a host may have them for any other purpose.
    """
    found: list[tuple[_Url, str]] = []
    for vendor in VENDORS.values():
        home, variable = vendor.home(environ)
        if url := _parse(home if variable else home.removesuffix("/v1")):
            found += ((url, key_variable) for key_variable in vendor.key_variables)
    return found


def _listed_endpoints(environ: Mapping[str, str]) -> list[tuple[_Url, str]]:
    found = []
    for position, entry in enumerate(variables.listed(environ.get("PROVEOUT_ALLOW_ENDPOINTS", "")), 1):
        words = re.fullmatch(r"(\S+)(?:\s+([A-Za-z_]\w*))?", entry, re.ASCII)
        if not words or not (url := _parse(words[1])):
            message = N_(
                "Entry {number} of PROVEOUT_ALLOW_ENDPOINTS is not a plain http or https URL, "
                "alone or with a space and a key's variable after it."
            )
            raise variables.misconfigured(message.format(number=position))
        found.append((url, words[2] or ""))
    return found


def _parse(url: str) -> _Url | None:
    if len(url) > 2000 or not _PLAIN_URL.fullmatch(url):
        return None
    try:
        parts = urlsplit(url)
        port = parts.port if parts.port is not None else 443 if parts.scheme == "https" else 80
    except ValueError:
        return None
    segments = tuple(parts.path.rstrip("/").split("/")[1:])
    return _Url((parts.scheme, parts.hostname, port), segments, parts.query)
