//! Python bindings of `proveout-core`. They only convert.

use pyo3::prelude::*;

mod canonical;
mod digest;
mod spans;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::canonical::canonical_json;
    #[pymodule_export]
    use crate::digest::{digest_paths, fingerprint, fingerprints};
    #[pymodule_export]
    use crate::spans::{SpanBatch, SpanPool, decode_spans};

    #[pymodule_export]
    const MAX_OTLP_PAYLOAD: usize = proveout_core::spans::MAX_PAYLOAD;
}
