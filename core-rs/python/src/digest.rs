//! Fingerprints of values, and digests of files.

use std::path::PathBuf;

use proveout_core::canonical::Mode;
use proveout_core::digest::{self, sha256_hex};
use pyo3::prelude::*;

use crate::canonical::encode;

/// To take the GIL back can cost milliseconds, so it is kept while hashing less than this.
const WORTH_RELEASING: usize = 256 * 1024;

/// The most canonical JSON that a batch holds at once, give or take one value.
const HELD_BYTES: usize = 1024 * 1024;

#[pyfunction]
pub fn fingerprint(value: Bound<'_, PyAny>) -> PyResult<String> {
    Ok(hash(value.py(), &[encode(value, Mode::Lenient)?]).remove(0))
}

#[pyfunction]
pub fn fingerprints(py: Python<'_>, values: Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    let mut digests = Vec::new();
    let (mut held, mut bytes) = (Vec::new(), 0);
    for value in values.try_iter()? {
        let text = encode(value?, Mode::Lenient)?;
        bytes += text.len();
        held.push(text);
        if bytes >= HELD_BYTES {
            digests.extend(hash(py, &held));
            (held, bytes) = (Vec::new(), 0);
        }
    }
    digests.extend(hash(py, &held));
    Ok(digests)
}

fn hash(py: Python<'_>, texts: &[Vec<u8>]) -> Vec<String> {
    let work = || texts.iter().map(|text| sha256_hex(text)).collect();
    if texts.iter().map(Vec::len).sum::<usize>() < WORTH_RELEASING {
        work()
    } else {
        py.detach(work)
    }
}

#[pyfunction]
pub fn digest_paths(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Vec<String>> {
    Ok(py.detach(|| digest::digest_paths(&paths))?)
}
