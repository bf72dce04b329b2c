//! The hot paths of proveout. This crate knows nothing of Python.

pub mod canonical;
pub mod digest;
mod json_text;
pub mod spans;
