"""Takes secrets out of everything that is stored or printed."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping

from google.protobuf.message import Message

from proveout_common.secrets import secrets_in, spellings
from proveout_protos.model_pb2 import Evidence, FileChange
from proveout_runner.evidence.patch_masking import mask_patch
from proveout_runner.evidence.rewriting import rewrite_json, rewrite_text

MASK = "[masked]"

# Other records point at these, so they stay as they are.
_IDS = frozenset(
    {"id", "experiment", "eval", "locator", "run", "code", "kept_sandbox", "regraded_from"}
    | {"trace_id", "span_id", "parent_id", "sha256", "patch_sha256", "tree_before", "sources"}
)

# A long secret is known by this much of either end, so one that a preview cut short is masked too.
_ANCHOR = 20
# Right beside the ellipsis that a preview leaves where it cuts, this much is enough.
_STUMP = 6
_ELLIPSIS = "…"


class Masker:
    """Masks the key variables' values, and those of variables that are named like secrets."""

    def __init__(self, environ: Mapping[str, str], key_variables: Iterable[str]) -> None:
        self._key_variables = frozenset(key_variables)
        self._secrets: set[str] = set()
        self._in_text = _Finder(_ELLIPSIS)
        # Bytes are searched as Latin-1 text, where each character is one byte.
        self._in_bytes = _Finder(_ELLIPSIS.encode().decode("latin-1"))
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

    def message(self, m: Message) -> None:
        """Masks all of its text in place. JSON stays valid; ids and digests stay as they are."""
        if self._secrets:
            rewrite_text(m, self._field, self._holds_secret)
            if isinstance(m, Evidence) and m.HasField("diff"):
                for change in _changes(m):
                    if change.raw_path:
                        change.raw_path = self._bytes(change.raw_path)

    def may_change(self, encoded: bytes, blobs: Mapping[str, bytes]) -> bool:
        """False only if neither these serialised messages nor the blobs need masking."""
        return bool(self._secrets) and (bool(blobs) or self._in_bytes.finds(encoded.decode("latin-1")))

    def blobs(self, evidence: Evidence, blobs: dict[str, bytes]) -> None:
        """Masks the patch, changed files and sources, and gives each that changed its new digest."""
        if not self._secrets or not blobs:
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


def _changes(evidence: Evidence) -> Iterator[FileChange]:
    yield from evidence.diff.files
    for turn in evidence.diff.turns:
        yield from turn.files


class _Finder:
    def __init__(self, ellipsis: str) -> None:
        self._ellipsis = ellipsis
        self._heads: set[str] = set()
        self._tails: set[str] = set()
        # For each anchor: the spellings that it is a part of, and where in them.
        self._anchors: dict[str, list[tuple[str, int]]] = {}

    def add(self, spelling: str) -> None:
        for size in range(_STUMP, min(len(spelling), _ANCHOR)):
            self._heads.add(spelling[:size])
            self._tails.add(spelling[-size:])
        starts = {0, max(0, len(spelling) - _ANCHOR)}
        anchors = {spelling[start : start + _ANCHOR]: start for start in starts}
        # Replaced, not changed, since another thread may be masking.
        self._anchors = self._anchors | {
            anchor: [*self._anchors.get(anchor, ()), (spelling, start)] for anchor, start in anchors.items()
        }

    def finds(self, text: str) -> bool:
        if any(map(text.__contains__, self._anchors)):
            return True
        return self._ellipsis in text and any(self._stumps(text))

    def mask(self, text: str) -> str:
        """Returns the same object if there is nothing to mask."""
        if not self.finds(text):
            return text
        parts, done = [], 0
        for start, end in sorted([*self._spans(text), *self._stumps(text)]):
            if start >= done:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _stumps(self, text: str) -> Iterator[tuple[int, int]]:
        """The ends of secrets that were cut shorter than an anchor."""
        at = text.find(self._ellipsis) if self._heads else -1
        while at >= 0:
            after = at + len(self._ellipsis)
            for size in range(_STUMP, _ANCHOR):
                if size <= at and text[at - size : at] in self._heads:
                    yield at - size, at
                if after + size <= len(text) and text[after : after + size] in self._tails:
                    yield after, after + size
            at = text.find(self._ellipsis, after)

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for anchor, places in self._anchors.items():
            at = text.find(anchor)
            while at >= 0:
                for spelling, offset in places:
                    yield _widest_match(text, spelling, at - offset, at, at + len(anchor))
                at = text.find(anchor, at + 1)


def _widest_match(text: str, spelling: str, origin: int, start: int, end: int) -> tuple[int, int]:
    """Widens start and end for as long as the text agrees with the spelling laid over it at origin."""
    if origin >= 0 and text.startswith(spelling, origin):
        return origin, origin + len(spelling)
    while start > max(origin, 0) and text[start - 1] == spelling[start - 1 - origin]:
        start -= 1
    while end < min(origin + len(spelling), len(text)) and text[end] == spelling[end - origin]:
        end += 1
    return start, end
