"""Takes secrets out of everything that is stored or printed."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping

from google.protobuf.message import Message

from proveout_common.text.secrets import ELLIPSIS, Finder, secrets_in, spellings, vendors_keys_in
from proveout_protos.model_pb2 import Evidence, FileChange
from proveout_runner.evidence.patch import mask_patch
from proveout_runner.evidence.rewriting import rewrite_json, rewrite_text

# Other records point at these, so they stay as they are.
_IDS = frozenset(
    {"id", "experiment", "eval", "locator", "run", "code", "kept_sandbox", "regraded_from"}
    | {"trace_id", "span_id", "parent_id", "sha256", "patch_sha256", "tree_before", "sources"}
)

# How many keys that were found by their shape are then looked for in other spellings.
_MOST_FOUND = 20


class Masker:
    """Masks the key variables' values, the secrets in other variables, and whatever is shaped like a key."""

    def __init__(self, environ: Mapping[str, str], key_variables: Iterable[str]) -> None:
        self._key_variables = frozenset(key_variables)
        self._secrets: set[str] = set()
        self._in_text = Finder()
        # Bytes are searched as Latin-1 text, where each character is one byte.
        self._in_bytes = Finder(ELLIPSIS.encode().decode("latin-1"))
        self.learn(environ)

    @property
    def known(self) -> int:
        """How many secrets it knows. This only grows."""
        return len(self._secrets)

    def learn(self, env: Mapping[str, str]) -> None:
        """Adds the secrets among variables that are passed to a sandbox or a command."""
        for name, value in env.items():
            for secret in secrets_in(name, value, is_key=name in self._key_variables):
                if secret not in self._secrets:
                    self._secrets.add(secret)
                    for spelling in spellings(secret):
                        self._in_text.add(spelling)
                        self._in_bytes.add(spelling.encode().decode("latin-1"))

    def text(self, text: str) -> str:
        return self._in_text.mask(text)

    def message(self, *messages: Message) -> None:
        """Masks all the text of these messages, in place. JSON stays valid; ids and digests stay as they are.

        A key that one of them holds whole is also masked where another holds it cut short or encoded.
        """
        concerned = list(filter(self._holds_secret, messages))
        maskers = [self]
        if keys := self._keys_in(concerned):
            found = {str(number): key for number, key in enumerate(keys)}
            maskers.insert(0, Masker(found, found))
            concerned = list(messages)
        for masker in maskers:
            for m in concerned:
                masker._rewrite(m)

    def may_change(self, encoded: bytes, blobs: Mapping[str, bytes]) -> bool:
        """Whether these serialised messages or the blobs may need masking. False is certain."""
        return bool(blobs) or self._in_bytes.finds(encoded.decode("latin-1"))

    def blobs(self, evidence: Evidence, blobs: dict[str, bytes]) -> None:
        """Masks the patch, changed files and sources, and gives each that changed its new digest."""
        if not blobs:
            return
        patch = evidence.diff.patch_sha256
        masked = {digest: self._bytes(data) for digest, data in blobs.items() if digest != patch}
        if patch in blobs:
            clean = [data for digest, data in masked.items() if data is blobs[digest]]
            masked[patch] = mask_patch(blobs[patch], self._bytes, clean)
        renamed = {}
        for digest, data in masked.items():
            if data != blobs[digest]:
                renamed[digest] = hashlib.sha256(data).hexdigest()
                del blobs[digest]
                blobs[renamed[digest]] = data
        if patch in renamed:
            evidence.diff.patch_sha256 = renamed[patch]
        for change in _changes(evidence):
            if change.sha256 in renamed:
                change.sha256 = renamed[change.sha256]
                change.size = len(blobs[change.sha256])
        for path, digest in list(evidence.sources.items()):
            evidence.sources[path] = renamed.get(digest, digest)

    def _rewrite(self, m: Message) -> None:
        rewrite_text(m, self._field, self._holds_secret)
        if isinstance(m, Evidence) and m.HasField("diff"):
            for change in _changes(m):
                if change.raw_path:
                    change.raw_path = self._bytes(change.raw_path)

    def _keys_in(self, messages: Iterable[Message]) -> list[str]:
        keys: list[str] = []

        def note(_name: str, text: str) -> str:
            keys.extend(text[start:end] for start, end in vendors_keys_in(text))
            return text

        for m in messages:
            rewrite_text(m, note, self._holds_secret)
        return list(dict.fromkeys(keys))[:_MOST_FOUND]

    def _bytes(self, data: bytes) -> bytes:
        text = data.decode("latin-1")
        masked = self._in_bytes.mask(text)
        return data if masked is text else masked.encode("latin-1")

    def _holds_secret(self, message: Message) -> bool:
        return self._in_bytes.finds(message.SerializeToString().decode("latin-1"))

    def _field(self, name: str, text: str) -> str:
        if name in _IDS or not self._in_text.finds(text):
            return text
        return self.text(rewrite_json(text, self.text) if name.endswith("_json") else text)


class Sources:
    """Stores the source of evals, masked with the secrets that are known by the time that an attempt ends."""

    def __init__(
        self, texts: Mapping[str, str], masker: Masker, put: Callable[[Mapping[str, bytes]], Awaitable[None]]
    ) -> None:
        self._texts = texts
        self._masker = masker
        self._put = put
        # By path: how many secrets were known when it was stored, and what names its blob.
        self._stored: dict[str, tuple[int, bytes]] = {}

    async def as_evidence(self, path: str) -> bytes:
        """Stores a file's source if need be. Returns bytes that name it, to append to serialised Evidence."""
        if path not in self._texts:
            return b""
        known = self._masker.known
        if path not in self._stored or self._stored[path][0] != known:
            content = self._masker.text(self._texts[path]).encode()
            await self._put({(digest := hashlib.sha256(content).hexdigest()): content})
            self._stored[path] = known, Evidence(sources={path: digest}).SerializeToString()
        return self._stored[path][1]


def _changes(evidence: Evidence) -> Iterator[FileChange]:
    yield from evidence.diff.files
    for turn in evidence.diff.turns:
        yield from turn.files
