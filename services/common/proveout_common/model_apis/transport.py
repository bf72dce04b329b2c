"""HTTP connections to a model's server, and the bodies that come back.

A body is decompressed here, a piece at a time. httpx decompresses all that has arrived at once, so a few
kilobytes could become gigabytes before any limit on the body's size is looked at.
"""

import asyncio
import functools
import ssl
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping
from urllib.parse import SplitResult

import httpx

from proveout_common.rpc.addresses import proxy_for

ACCEPTED = {"accept-encoding": "gzip, deflate"}

_PIECE = 256 * 1024
_MOST_LAYERS = 4


def open_transport(
    url: SplitResult, environ: Mapping[str, str], *, most_idle: int = 8
) -> httpx.AsyncHTTPTransport:
    """A transport to a server, by the proxy and with the authorities that the environment names.

    It follows no redirect and keeps no cookie. Raises ValueError with the name of what went wrong.
    """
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


async def unpacked(response: httpx.Response) -> AsyncIterator[bytes]:
    """A response's body, decompressed a piece at a time.

    Raises what `aiter_bytes` does. Like it, this passes over a word that names no compression.
    """
    named = response.headers.get("content-encoding", "").lower().split(",")
    encodings = [name for name in map(str.strip, named) if name in ("gzip", "deflate", "zstd", "br")]
    if "br" in encodings or len(encodings) > _MOST_LAYERS:
        raise httpx.DecodingError("the response has an unknown Content-Encoding")
    layers = [_Zstd() if name == "zstd" else _Zlib() for name in reversed(encodings)]
    async for data in response.aiter_raw():
        for piece in _through(layers, data):
            if piece:
                yield piece
            if layers:
                # So that a timeout can end it.
                await asyncio.sleep(0)


class _Zlib:
    """gzip, or deflate with or without its header."""

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._has_begun = False

    def pieces(self, data: bytes) -> Iterator[bytes]:
        if data and not self._has_begun:
            self._has_begun = True
            if data[0] != 0x1F and data[0] & 0x0F != zlib.DEFLATED:
                self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            while not self._inflater.eof and (piece := self._inflater.decompress(data, _PIECE)):
                yield piece
                data = self._inflater.unconsumed_tail
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from None


class _Zstd:
    def __init__(self) -> None:
        from proveout_common.host import zstd

        self._zstd = zstd
        self._frame = zstd.ZstdDecompressor()

    def pieces(self, data: bytes) -> Iterator[bytes]:
        try:
            while data or not self._frame.needs_input:
                yield self._frame.decompress(data, _PIECE)
                data = b""
                if self._frame.eof:
                    data, self._frame = self._frame.unused_data, self._zstd.ZstdDecompressor()
        except self._zstd.ZstdError as error:
            raise httpx.DecodingError(str(error)) from None


def _through(layers: list[_Zlib | _Zstd], data: bytes) -> Iterator[bytes]:
    """Data after each layer of decompression.

    It ends with an empty piece, so that it pauses even where nothing comes out.
    """
    if not layers:
        yield data
        return
    for piece in layers[0].pieces(data):
        yield from _through(layers[1:], piece)
    yield b""
