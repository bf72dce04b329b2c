"""Network addresses as settings name them, and the proxy that an environment names for one."""

import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit


def split_web_url(url: str) -> SplitResult | None:
    """The parts of an http or https URL. None unless it has a host, and a usable port if any."""
    try:
        parts = urlsplit(url)
        return parts if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 else None
    except ValueError:
        return None


_ADDRESS = re.compile(r"(?:([\w-]+(?:\.[\w-]+)*)|\[([0-9a-f:.]+)\]):([0-9]{1,5})", re.ASCII)


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> HostPort | None:
    """Reads "HOST:PORT", where an IPv6 host stands in brackets. None for anything else."""
    found = _ADDRESS.fullmatch(text.lower())
    return HostPort(found[1] or found[2], int(found[3])) if found and 0 < int(found[3]) < 65536 else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: SplitResult, environ: Mapping[str, str]) -> str | None:
    """The URL of the proxy that the usual variables name for a URL, if they name one."""
    # It takes long to import, and every project imports this module.
    import urllib.request

    def variable(name: str) -> str:
        return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

    proxy = variable(url.scheme) or variable("all")
    bypass = vars(urllib.request)["proxy_bypass_environment"]
    if not proxy or is_loopback(url.hostname or "") or bypass(url.netloc, {"no": variable("no")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
