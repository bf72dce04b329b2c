//! Runs a local sandbox's program on the host, and deletes the sandbox's folder however that ends.

use std::ffi::{OsStr, OsString, c_int};
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{mem, ptr};

use crate::files;
use crate::lifetime::complain;

const NEVER_STARTED: i32 = 1;
const CANNOT_RUN: i32 = 127;
const SIGNALLED: i32 = 128;

/// Starts the program once a byte comes on stdin. The last line on stderr is its exit status.
/// Succeeds if the folder is gone.
pub fn supervise(folder: &Path, program: &OsStr, arguments: &[OsString]) -> ExitCode {
    outlive_signals();
    // Unbuffered, since all that follows is the program's.
    let status = match rustix::io::read(io::stdin(), &mut [0_u8]) {
        Ok(1) => run(program, arguments),
        _ => NEVER_STARTED,
    };
    let _ = io::stderr().write_all(format!("{status}\n").as_bytes());
    // SAFETY: neither is used again. The broker learns of the end by this, and need not wait for more.
    unsafe {
        libc::close(libc::STDIN_FILENO);
        libc::close(libc::STDOUT_FILENO);
    }
    files::remove(folder);
    ExitCode::from(u8::from(folder.exists()))
}

/// Returns the exit status, as a shell would.
pub fn run(program: &OsStr, arguments: &[OsString]) -> i32 {
    match Command::new(program).args(arguments).status() {
        Ok(status) => (status.code()).unwrap_or(SIGNALLED + status.signal().unwrap_or(0)),
        Err(error) => {
            complain(&format!("{} cannot be run: {error}.", program.display()));
            CANNOT_RUN
        }
    }
}

/// These still interrupt a read. The program would inherit a signal that was ignored, but not a handler.
pub fn outlive_signals() {
    extern "C" fn do_nothing(_: c_int) {}

    // SAFETY: a zeroed action has no flags and an empty mask, and the handler touches nothing.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = do_nothing as *const () as libc::sighandler_t;
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}
