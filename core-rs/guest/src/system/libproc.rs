//! The process table of macOS, as far as it is this user's. procfs.rs has the contract.

use std::ffi::c_int;
use std::{iter, mem, ptr};

use super::Process;

/// Room for processes that start between the count and the listing.
const SPARE: usize = 256;

pub fn is_ours() -> bool {
    true
}

pub fn all() -> impl Iterator<Item = Process> {
    // SAFETY: without a buffer it only counts.
    let count = unsafe { libc::proc_listallpids(ptr::null_mut(), 0) };
    let mut pids = vec![0; count.max(0) as usize + SPARE];
    let bytes = size_of_val::<[libc::pid_t]>(&pids) as c_int;
    // SAFETY: the buffer has that many bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), bytes) };
    pids.truncate(count.max(0) as usize);
    pids.into_iter().filter_map(read)
}

pub fn newest() -> impl Iterator<Item = Process> {
    iter::empty()
}

pub fn read(pid: i32) -> Option<Process> {
    // The kernel is 0 and its own parent, and to getsid 0 means the caller.
    if pid <= 0 {
        return None;
    }
    let size = size_of::<libc::proc_bsdinfo>() as c_int;
    // SAFETY: the structure is valid when zeroed, and has the size that is given.
    let (filled, about, session) = unsafe {
        let mut about: libc::proc_bsdinfo = mem::zeroed();
        let buffer = ptr::from_mut(&mut about).cast();
        let filled = libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, buffer, size);
        (filled, about, libc::getsid(pid))
    };
    (filled == size && session > 0).then_some(Process {
        pid,
        parent: about.pbi_ppid as i32,
        group: about.pbi_pgid as i32,
        session,
        is_dead: about.pbi_status == libc::SZOMB,
    })
}
