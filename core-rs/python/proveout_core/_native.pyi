from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Final, TypedDict, final, type_check_only

MAX_OTLP_PAYLOAD: Final[int]

def canonical_json(value: object) -> bytes:
    """RFC 8785. Raises ValueError for a value that it refuses, and TypeError for a type that JSON lacks."""

def fingerprint(value: object) -> str:
    """The SHA-256 of the value's canonical JSON, in hex.

    It also takes integers of any size, NaN, infinities and lone surrogates, and tells them all apart.
    """

def fingerprints(values: Iterable[object]) -> list[str]:
    """The fingerprint of each value."""

def digest_paths(paths: Sequence[str | PathLike[str]]) -> list[str]:
    """The digest of each file or tree, or "missing".

    It covers content, names, executable bits and the targets of symlinks, and skips __pycache__, .git and
    .proveout inside a tree. Raises OSError if a read fails for a reason other than permission.
    """

@final
class SpanBatch:
    """Decoded spans, on their way to a pool."""

def decode_spans(
    payload: bytes, *, json: bool = False, compression: str = "identity", prefix: bytes | None = None
) -> dict[str, SpanBatch]:
    """Decodes an ExportTraceServiceRequest. `compression` is "identity", "gzip" or "deflate".

    Each trace whose id starts with `prefix` gets a batch, under that id in hex. Other spans are under "".
    Raises ValueError for a malformed payload and OverflowError for one past a limit, with a clause that
    says why.
    """

@type_check_only
class _SpanFields(TypedDict):
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    kind: str
    start_unix_nano: int
    end_unix_nano: int
    attributes_json: str
    failed: bool
    call_id: str

@final
class SpanPool:
    """One attempt's spans, in about `room` bytes at most. One thread at a time may use it."""

    def __new__(cls, room: int) -> SpanPool: ...
    def add(self, batch: SpanBatch) -> bool:
        """Empties the batch, and takes the spans that are new. If they do not fit, it returns False."""

    @property
    def received(self) -> int:
        """How many distinct spans it has taken."""

    def select(
        self,
        *,
        names: dict[str, str] | None = None,
        tool_name_attribute: str | None = None,
        call_id_attribute: str | None = None,
    ) -> list[_SpanFields]:
        """The spans worth keeping, in start order. The arguments are an agent's mapping."""
