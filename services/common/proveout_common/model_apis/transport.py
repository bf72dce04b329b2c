"""Connections to a server, by the proxy and with the authorities that an environment names."""

import functools
import ssl
from collections.abc import Mapping
from urllib.parse import SplitResult

import httpx

from proveout_common.rpc.addresses import proxy_for


def open_transport(
    url: SplitResult, environ: Mapping[str, str], *, most_idle: int = 8
) -> httpx.AsyncHTTPTransport:
    """It follows no redirect and keeps no cookie. Raises ValueError with the name of what went wrong."""
    try:
        httpx.URL(url.geturl())
        proxy = proxy_for(url, environ)
        return httpx.AsyncHTTPTransport(
            verify=_authorities(environ.get("SSL_CERT_FILE"), environ.get("SSL_CERT_DIR"))
            if proxy or url.scheme == "https"
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            proxy=proxy,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=most_idle),
        )
    except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
        # The error's own words could hold the password of a proxy.
        raise ValueError(type(error).__name__) from None


@functools.cache
def _authorities(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    return httpx.create_ssl_context(trust_env=False)
