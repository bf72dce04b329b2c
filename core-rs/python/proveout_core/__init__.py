"""The Rust core, and the guest binary that ships beside it."""

import os

from proveout_core._native import (
    MAX_OTLP_PAYLOAD,
    SpanBatch,
    SpanPool,
    canonical_json,
    decode_spans,
    digest_paths,
    fingerprint,
    fingerprints,
)

__all__ = [
    "GUEST_BINARY",
    "MAX_OTLP_PAYLOAD",
    "SpanBatch",
    "SpanPool",
    "canonical_json",
    "decode_spans",
    "digest_paths",
    "fingerprint",
    "fingerprints",
]

GUEST_BINARY = os.path.join(os.path.dirname(__file__), "proveout-guest")
