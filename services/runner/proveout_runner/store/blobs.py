"""Large values, compressed, each under the SHA-256 of its content."""

import contextlib
import errno
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import grpc

from proveout_common.rpc.faults import Fault
from proveout_common.text.i18n import N_
from proveout_protos.model_pb2 import Evidence
from proveout_runner.model.faults import unavailable
from proveout_runner.store.database import disk_full

DIGEST = re.compile(r"[0-9a-f]{64}")


def blob_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def named_by(evidence: Evidence) -> set[str]:
    """The digests of the blobs that belong to this evidence."""
    diff = evidence.diff
    files = [*diff.files, *(file for turn in diff.turns for file in turn.files)]
    return {*evidence.sources.values(), diff.patch_sha256, *(file.sha256 for file in files)} - {""}


class Blobs(Protocol):
    """Where a store keeps its blobs. Its failures are Faults."""

    def put(self, digest: str, content: bytes) -> None:
        """Stores a blob durably. It replaces a damaged one of that digest."""

    def get(self, digest: str) -> bytes: ...

    def sizes(self) -> Iterator[tuple[str, int]]:
        """Each blob's digest and stored size."""

    def delete(self, digest: str) -> None: ...


def read_evidence(blobs: Blobs, evidence_blob: str | None, inline: bytes) -> Evidence:
    """An attempt's evidence, from the two columns of its row that may hold it."""
    return Evidence.FromString(blobs.get(evidence_blob) if evidence_blob else inline)


class FolderBlobs:
    """Blobs as files, in sub-folders named for the first two digits of their digests."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, digest: str, content: bytes) -> None:
        path = self._path(digest)
        with contextlib.suppress(Fault):
            self.get(digest)
            return
        partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(pack(content))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            sync(path.parent)
        except OSError as error:
            raise write_failed(self._folder, error) from error

    def get(self, digest: str) -> bytes:
        path = self._path(digest)
        try:
            return unpack(digest, path.read_bytes(), str(path))
        except FileNotFoundError:
            raise not_found(digest) from None
        except OSError as error:
            # These say nothing of the blob, and `clean` must not take it for lost.
            if error.errno in (errno.EACCES, errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                message = N_("{file} cannot be read: {reason}.").format(file=path, reason=error.strerror)
                raise unavailable("store-failed", message) from None
            raise damaged(str(path)) from None

    def sizes(self) -> Iterator[tuple[str, int]]:
        for path in self._folder.glob("??/*"):
            if DIGEST.fullmatch(digest := path.parent.name + path.name):
                yield digest, path.stat().st_size

    def delete(self, digest: str) -> None:
        self._path(digest).unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self._folder / checked(digest)[:2] / digest[2:]


def checked(digest: str) -> str:
    """Refuses what is no digest: it becomes part of a path, and may have come from a client."""
    if not DIGEST.fullmatch(digest):
        raise not_found(digest)
    return digest


def pack(content: bytes) -> bytes:
    from proveout_common.host import zstd

    return zstd.compress(content)


def unpack(digest: str, packed: bytes, where: str) -> bytes:
    from proveout_common.host import zstd

    with contextlib.suppress(zstd.ZstdError):
        if blob_digest(content := zstd.decompress(packed)) == digest:
            return content
    raise damaged(where)


def write_failed(folder: Path, error: OSError) -> Fault:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(str(folder))
    message = N_(
        "Results cannot be written to {folder}: {reason}. "
        "Make it a writable folder, or pass --results to use another."
    )
    return unavailable("store-failed", message.format(folder=folder, reason=error.strerror))


def damaged(where: str) -> Fault:
    message = N_("{path} is damaged: it no longer holds what was stored.").format(path=where)
    return Fault("blob-damaged", message, status=grpc.StatusCode.DATA_LOSS)


def not_found(digest: str) -> Fault:
    message = N_("The store has no blob {digest}.")
    return Fault("blob-not-found", message.format(digest=repr(digest[:64])), status=grpc.StatusCode.NOT_FOUND)


def sync(path: Path) -> None:
    """Flushes a file or a folder to its disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
