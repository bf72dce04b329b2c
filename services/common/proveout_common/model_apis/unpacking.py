"""A response's body, decompressed a piece at a time.

httpx decompresses all that has arrived at once, so a few kilobytes could become gigabytes before any limit
on the body's size is looked at.
"""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator

import httpx

ACCEPTED = {"accept-encoding": "gzip, deflate"}

_PIECE = 256 * 1024
_MOST_LAYERS = 4


async def unpacked(response: httpx.Response) -> AsyncIterator[bytes]:
    """Raises what `aiter_bytes` does. Like it, this passes over a word that names no compression."""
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
    """It ends with an empty piece, so that it pauses even where nothing comes out."""
    if not layers:
        yield data
        return
    for piece in layers[0].pieces(data):
        yield from _through(layers[1:], piece)
    yield b""
