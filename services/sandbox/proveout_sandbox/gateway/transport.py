"""The connections to an upstream. A bare transport follows no redirect and keeps no cookie."""

import functools
import ipaddress
import ssl
import urllib.request
from collections.abc import Mapping

import httpx

from proveout_common.i18n import N_
from proveout_sandbox import faults
from proveout_sandbox.gateway.upstream import Destination


def make_transport(destination: Destination, environ: Mapping[str, str]) -> httpx.AsyncHTTPTransport:
    """Blocks, to read certificates and to import."""
    try:
        httpx.URL(destination.address)
        proxy = _proxy(destination, environ)
        needs_tls = proxy or destination.base.scheme == "https"
        return httpx.AsyncHTTPTransport(
            verify=_authorities(environ.get("SSL_CERT_FILE"), environ.get("SSL_CERT_DIR"))
            if needs_tls
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=proxy,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=8),
        )
    except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
        # The error's own words could hold the password of a proxy.
        message = N_(
            "The model API at {address} cannot be used ({error}). "
            "Check base_url, the proxy variables and SSL_CERT_FILE."
        ).format(address=destination.address, error=type(error).__name__)
        raise faults.halting("invalid-upstream", message) from None


@functools.cache
def _authorities(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    return httpx.create_ssl_context(trust_env=False)


def _proxy(destination: Destination, environ: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

    base = destination.base
    proxy = variable(base.scheme) or variable("all")
    bypass = vars(urllib.request)["proxy_bypass_environment"]
    if not proxy or _is_loopback(base.hostname or "") or bypass(base.netloc, {"no": variable("no")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
