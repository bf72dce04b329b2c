//! Python bindings of `proveout-core`. They only convert.

use pyo3::prelude::*;

mod canonical;
mod digest;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::canonical::canonical_json;
    #[pymodule_export]
    use crate::digest::{digest_paths, fingerprint, fingerprints};
}
