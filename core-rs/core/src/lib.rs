//! The hot paths of proveout. This crate knows nothing of Python.
