"""Stores the source of evals, masked with the secrets that are known by the time that an attempt ends."""

from collections.abc import Awaitable, Callable, Mapping

from proveout_protos.model_pb2 import Evidence
from proveout_runner.evidence.masking import Masker
from proveout_runner.store.blobs import blob_digest


class Sources:
    def __init__(
        self, texts: Mapping[str, str], masker: Masker, put: Callable[[Mapping[str, bytes]], Awaitable[None]]
    ) -> None:
        self._texts = texts
        self._masker = masker
        self._put = put
        # By path: how many secrets were known when it was stored, and what names its blob.
        self._stored: dict[str, tuple[int, bytes]] = {}

    async def as_evidence(self, path: str) -> bytes:
        """Appended to serialised Evidence, this names the file's source, which is in the store by now."""
        if path not in self._texts:
            return b""
        known = self._masker.known
        if path not in self._stored or self._stored[path][0] != known:
            content = self._masker.text(self._texts[path]).encode()
            await self._put({(digest := blob_digest(content)): content})
            self._stored[path] = known, Evidence(sources={path: digest}).SerializeToString()
        return self._stored[path][1]
