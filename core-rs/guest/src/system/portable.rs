//! What linux.rs does, from POSIX alone. Its comments are the contract.
//!
//! It cannot adopt orphans, switch users or name an abstract socket.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, FdFlags, Result, fcntl_setfd, ioctl_fionbio};
use rustix::path::Arg;
use rustix::process::Gid;

use super::permissions;

const NOBODY: i32 = -1;

static SIGNALLED: OnceLock<Bell> = OnceLock::new();
static SIGTERM_SENDER: AtomicI32 = AtomicI32::new(NOBODY);

pub struct Bell {
    heard: OwnedFd,
    rung: OwnedFd,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let (heard, rung) = pipe()?;
        ioctl_fionbio(&heard, true)?;
        ioctl_fionbio(&rung, true)?;
        Ok(Self { heard, rung })
    }

    pub fn ring(&self) {
        let _ = rustix::io::write(&self.rung, &[0]);
    }

    pub fn silence(&self) {
        let _ = rustix::io::read(&self.heard, &mut [0; 4096]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.heard.as_fd()
    }
}

pub fn adopts_orphans() -> bool {
    false
}

pub fn adopt_orphans() -> bool {
    false
}

pub fn prepare() {
    SIGNALLED.get_or_init(|| Bell::new().expect("a new process has room for a pipe"));
    // SAFETY: the structure is valid when zeroed, and the handler only stores and writes.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = note_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        for signal in super::AWAITED {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

extern "C" fn note_signal(signal: c_int, information: *mut libc::siginfo_t, _: *mut c_void) {
    if signal == libc::SIGTERM {
        // SAFETY: with SA_SIGINFO the kernel passes valid information.
        SIGTERM_SENDER.store(unsafe { (*information).si_pid() }, Ordering::SeqCst);
    }
    if let Some(bell) = SIGNALLED.get() {
        bell.ring();
    }
}

/// The handler runs only in here, since the signals are blocked everywhere else.
pub fn wait_for_signal(longest: Duration) -> Option<i32> {
    let bell = SIGNALLED.get().expect("prepare has run");
    let timeout = Timespec::try_from(longest).ok();
    // SAFETY: the set is valid. On macOS, sigprocmask would change the mask of every thread.
    let mask = |how| unsafe { libc::pthread_sigmask(how, &super::awaited(), ptr::null_mut()) };
    mask(libc::SIG_UNBLOCK);
    let _ = poll(&mut [PollFd::new(bell, PollFlags::IN)], timeout.as_ref());
    mask(libc::SIG_BLOCK);
    bell.silence();
    Some(SIGTERM_SENDER.swap(NOBODY, Ordering::SeqCst)).filter(|&sender| sender != NOBODY)
}

/// A fork between these calls leaks nothing, since a command closes all but its streams.
pub fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = rustix::pipe::pipe()?;
    fcntl_setfd(&reader, FdFlags::CLOEXEC)?;
    fcntl_setfd(&writer, FdFlags::CLOEXEC)?;
    Ok((reader, writer))
}

pub unsafe fn close_from(first: c_int) {
    // SAFETY: the caller uses none of these descriptors again.
    unsafe { super::close_one_by_one(first) }
}

/// Opening takes the right to read, so a mode that forbids that is lifted meanwhile.
pub fn open_handle(parent: impl AsFd, name: impl Arg + Copy, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let open = || fs::openat(&parent, name, flags, Mode::empty());
    match open() {
        Err(Errno::ACCESS) => {}
        opened => return opened,
    }
    let mode = fs::statat(&parent, name, AtFlags::empty())?.st_mode;
    let change = |mode| fs::chmodat(&parent, name, permissions(mode), AtFlags::empty());
    change(mode | 0o500).or(Err(Errno::ACCESS))?;
    let opened = open();
    change(mode)?;
    opened
}

pub fn set_mode(handle: impl AsFd, mode: impl Into<u32>) -> Result<()> {
    fs::fchmod(handle, permissions(mode))
}

pub fn use_files_as(_uid: u32, _gid: u32, _groups: &[Gid]) -> bool {
    false
}

pub fn become_user(_uid: u32, _gid: u32, _groups: &[Gid]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn abstract_address(_name: &str) -> io::Result<SocketAddr> {
    Err(io::Error::other("abstract sockets need Linux"))
}
