//! The errors that a call can end with.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use crate::proto;

#[derive(Debug)]
pub struct Failure {
    code: &'static str,
    message: String,
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, message }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new("bad-request", message)
    }

    /// `action` completes "Cannot ...", as in "read".
    pub fn io(action: &str, path: impl AsRef<OsStr>, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let code = match error.raw_os_error().unwrap_or(0) {
            libc::ENOENT => "file-not-found",
            libc::EISDIR => "is-a-directory",
            libc::ENOTDIR => "not-a-directory",
            libc::EACCES | libc::EPERM | libc::EROFS => "permission-denied",
            libc::ENOSPC | libc::EDQUOT => "disk-full",
            _ if error.kind() == io::ErrorKind::InvalidInput => "bad-request",
            _ => "io-error",
        };
        let text = error.to_string();
        let reason = text.split(" (os error").next().unwrap_or_default();
        let path = Path::new(&path).display();
        Self::new(
            code,
            format!("Cannot {action} {path} in the sandbox: {reason}."),
        )
    }
}

impl From<Failure> for proto::Error {
    fn from(failure: Failure) -> Self {
        Self {
            code: failure.code.into(),
            message: failure.message,
            ..Self::default()
        }
    }
}
