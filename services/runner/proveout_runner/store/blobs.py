"""Large values, compressed, each under the SHA-256 of its content."""

import errno
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import grpc

from proveout_common.faults import Fault
from proveout_runner.store.sqlite import disk_full

_DIGEST = re.compile(r"[0-9a-f]{64}")


def blob_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Blobs(Protocol):
    """Its failures are Faults."""

    def put(self, digest: str, content: bytes) -> None:
        """Durable once it returns."""

    def get(self, digest: str) -> bytes: ...

    def sizes(self) -> Iterator[tuple[str, int]]:
        """Each blob's digest and stored size."""

    def delete(self, digest: str) -> None: ...


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, digest: str, content: bytes) -> None:
        path = self._path(digest)
        if path.exists():
            return
        import zstandard

        partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(zstandard.compress(content))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            _sync_folder(path.parent)
        except OSError as error:
            raise write_failed(self._folder, error) from error

    def get(self, digest: str) -> bytes:
        import zstandard

        try:
            content = zstandard.decompress(self._path(digest).read_bytes())
        except FileNotFoundError:
            raise _not_found(digest) from None
        except (OSError, zstandard.ZstdError):
            content = None
        if content is None or blob_digest(content) != digest:
            message = f"{self._path(digest)} is damaged: it no longer holds what was stored."
            raise Fault("blob-damaged", message, status=grpc.StatusCode.DATA_LOSS)
        return content

    def sizes(self) -> Iterator[tuple[str, int]]:
        for path in self._folder.glob("??/*"):
            if _DIGEST.fullmatch(digest := path.parent.name + path.name):
                yield digest, path.stat().st_size

    def delete(self, digest: str) -> None:
        self._path(digest).unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise _not_found(digest)
        return self._folder / digest[:2] / digest[2:]


def write_failed(folder: Path, error: OSError) -> Fault:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(str(folder))
    return Fault(
        "store-failed",
        f"Results cannot be written to {folder}: {error.strerror}. "
        "Make it a writable folder, or pass --results to use another.",
        status=grpc.StatusCode.UNAVAILABLE,
    )


def _not_found(digest: str) -> Fault:
    return Fault(
        "blob-not-found", f"The store has no blob {digest[:64]!r}.", status=grpc.StatusCode.NOT_FOUND
    )


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
