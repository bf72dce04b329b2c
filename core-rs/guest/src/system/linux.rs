//! The system calls that only Linux has.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem};

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;
use rustix::path::Arg;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// Wakes a thread that polls it.
pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self(eventfd(0, flags)?))
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

static ADOPTS_ORPHANS: AtomicBool = AtomicBool::new(false);

/// Whether the guest's orphaned descendants become its children.
pub fn adopts_orphans() -> bool {
    ADOPTS_ORPHANS.load(Ordering::Relaxed)
}

/// False if refused, as it is under QEMU's emulation of a program.
pub fn adopt_orphans() -> bool {
    process::set_child_subreaper(Some(process::getpid())).is_ok()
}

/// Runs once, with every signal blocked and no other thread.
pub fn prepare() {
    // SAFETY: no handler is installed. If inherited as ignored, it would throw exit codes away.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let adopts = adopt_orphans() || process::getpid().is_init();
    ADOPTS_ORPHANS.store(adopts, Ordering::Relaxed);
    // Closes /proc/PID/fd, mem and environ to commands, even those of the same user.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
}

/// Sleeps until a signal comes or the time is up. For a SIGTERM, returns who sent it.
pub fn wait_for_signal(longest: Duration) -> Option<i32> {
    // SAFETY: both structures are valid when zeroed, and SIGTERM's information has a sender.
    unsafe {
        let mut timeout: libc::timespec = mem::zeroed();
        timeout.tv_sec = longest.as_secs() as _;
        timeout.tv_nsec = longest.subsec_nanos() as _;
        let mut information = mem::zeroed();
        let signal = libc::sigtimedwait(&super::awaited(), &mut information, &timeout);
        (signal == libc::SIGTERM).then(|| information.si_pid())
    }
}

pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(pipe_with(PipeFlags::CLOEXEC)?)
}

pub unsafe fn close_from(first: c_int) {
    // SAFETY: the caller uses none of these descriptors again.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, c_int::MAX, 0) != 0 {
            // Before Linux 5.9.
            super::close_one_by_one(first);
        }
    }
}

/// Opens something, whatever its mode, only to name it in other calls.
pub fn open_handle(parent: impl AsFd, name: impl Arg + Copy, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

/// Works on a handle, which fchmod refuses.
pub fn set_mode(handle: impl AsFd, mode: impl Into<u32>) -> Result<()> {
    let path = format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd());
    fs::chmod(path, super::permissions(mode))
}

/// Makes the calling thread, and no other, open and create files as this user. False if it may not.
pub fn use_files_as(uid: u32, gid: u32, groups: &[Gid]) -> bool {
    // SAFETY: these take no pointers. Each returns the id from before, so a second call checks the first.
    set_thread_groups(groups).is_ok()
        && unsafe {
            libc::setfsgid(gid);
            libc::setfsuid(uid);
            (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32) == (uid, gid)
        }
}

/// For a forked child, which has one thread.
pub fn become_user(uid: u32, gid: u32, groups: &[Gid]) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    set_thread_groups(groups)?;
    set_thread_res_gid(gid, gid, gid)?;
    Ok(set_thread_res_uid(uid, uid, uid)?)
}

pub fn abstract_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}
