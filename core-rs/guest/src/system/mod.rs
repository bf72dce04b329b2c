//! All that differs between Linux and macOS. Each pair of modules has one interface.
//!
//! On macOS the guest serves only bare local sandboxes. The feature `portable` builds that
//! variant on Linux, where it can be tested.

#[cfg_attr(all(target_os = "linux", not(feature = "portable")), path = "linux.rs")]
#[cfg_attr(
    any(not(target_os = "linux"), feature = "portable"),
    path = "portable.rs"
)]
mod calls;

#[cfg_attr(target_os = "linux", path = "procfs.rs")]
#[cfg_attr(target_os = "macos", path = "libproc.rs")]
pub mod table;

use rustix::fs::{Mode, RawMode};

pub use calls::*;

/// The signals that end a `wait_for_signal`.
const AWAITED: [libc::c_int; 3] = [libc::SIGTERM, libc::SIGCHLD, libc::SIGUSR1];

/// A row of the process table.
#[derive(Clone, Copy, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub is_dead: bool,
}

/// The permission bits of a mode, which has 16 bits on macOS and 32 on Linux.
pub fn permissions(mode: impl Into<u32>) -> Mode {
    Mode::from_raw_mode((mode.into() & 0o7777) as RawMode)
}

fn awaited() -> libc::sigset_t {
    // SAFETY: a zeroed set is a valid, empty one.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in AWAITED {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

unsafe fn close_one_by_one(first: libc::c_int) {
    // The guest never has this many open.
    for fd in first..8192 {
        // SAFETY: the caller uses none of these descriptors again.
        unsafe { libc::close(fd) };
    }
}
