"""The ways in which targets hand their bytes to a parser."""

import functools
import random
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def pieces(data: bytes) -> Iterator[bytes]:
    """As a stream might deliver it. The same data is always cut in the same places."""
    chance, at = random.Random(zlib.crc32(data)), 0
    while at < len(data):
        size = chance.choice((1, 1, 2, 3, 17, 200))
        yield data[at : at + size]
        at += size


def saved(name: str, data: bytes) -> Path:
    path = scratch() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def scratch() -> Path:
    return Path(_folder().name)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()
