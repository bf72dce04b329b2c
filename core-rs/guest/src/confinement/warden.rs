//! Answers the system calls that the filter holds back.
//!
//! A caller's other threads can change its memory and descriptors at any time. So a call that names
//! something by those is made here, on what was judged. Only one that names it by number is let go on.

use std::ffi::{OsStr, c_int, c_long};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{mem, ptr, thread};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::{Errno, Result};
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};

use super::filter::FCHMODAT2;
use super::sockets::Loopback;
use super::{Rules, checked};
use crate::exec::processes::descends_from;
use crate::system::table;

const PAGE: usize = 4096;

pub enum Answer {
    Returns(c_long),
    /// The kernel makes the call, as the caller.
    Proceeds,
}

/// A thread that waits in a system call.
#[derive(Clone, Copy)]
pub struct Caller {
    calls: BorrowedFd<'static>,
    id: u64,
    thread: i32,
    pub arguments: [u64; 6],
}

pub fn serve(calls: OwnedFd, rules: Rules) {
    let calls = Box::leak(Box::new(calls));
    let calls = OwnedFd::as_fd(calls);
    let rules = &*Box::leak(Box::new(rules));
    let loopback = &*Box::leak(Box::new(Loopback::new(rules)));
    loop {
        // SAFETY: the structure is valid when zeroed, as the kernel wants it.
        let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the request fills that structure. It fails if the caller has died meanwhile.
        if unsafe { libc::ioctl(calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0
        {
            continue;
        }
        let caller = Caller {
            calls,
            id: call.id,
            thread: call.pid as i32,
            arguments: call.data.args,
        };
        let answer = match c_long::from(call.data.nr) {
            // It waits for as long as the server's queue is full.
            libc::SYS_connect => {
                let connect = move || caller.answer(loopback.connect(&caller));
                match thread::Builder::new().spawn(connect) {
                    Ok(_) => continue,
                    Err(_) => Err(Errno::AGAIN),
                }
            }
            libc::SYS_bind => loopback.bind(&caller),
            libc::SYS_listen => loopback.listen(&caller),
            libc::SYS_ioctl => open_terminal(&caller),
            libc::SYS_kill
            | libc::SYS_tkill
            | libc::SYS_tgkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo
            | libc::SYS_prlimit64 => reach_process(&caller),
            number => change_file(&caller, number, rules),
        };
        caller.answer(answer);
    }
}

/// A command reaches only the processes that the guest has started.
fn reach_process(caller: &Caller) -> Result<Answer> {
    let own = process::getpid().as_raw_pid();
    let is_inside = |parent| descends_from(parent, own);
    let is_allowed = match caller.arguments[0] as i32 {
        _ if caller.is_guest() => true,
        0 => true,
        -1 => false,
        pid @ 1.. => is_inside(table::read(pid).ok_or(Errno::SRCH)?.parent),
        negated => {
            let members: Vec<_> = table::all().filter(|one| -one.group == negated).collect();
            members.first().ok_or(Errno::SRCH)?;
            // A group lies within a session, and one that a command began has no stranger in it.
            negated != -process::getpgrp().as_raw_pid()
                && members.iter().any(|one| is_inside(one.parent))
        }
    };
    is_allowed.then_some(Answer::Proceeds).ok_or(Errno::PERM)
}

/// Changes the mode, owner, times or length of a file of the sandbox's own.
fn change_file(caller: &Caller, number: c_long, rules: &Rules) -> Result<Answer> {
    let [a, b, c, d, e, _] = caller.arguments;
    let here = AT_FDCWD as u64;
    // How the file is named, and what it is to get.
    let (call, folder, path, flags, values) = match number {
        libc::SYS_fchmod => (libc::SYS_fchmodat, a, 0, 0, [b, 0]),
        libc::SYS_fchmodat => (number, a, b, 0, [c, 0]),
        FCHMODAT2 => (libc::SYS_fchmodat, a, b, d, [c, 0]),
        libc::SYS_fchown => (libc::SYS_fchownat, a, 0, 0, [b, c]),
        libc::SYS_fchownat => (number, a, b, e, [c, d]),
        libc::SYS_utimensat => (number, a, b, d, [c, 0]),
        libc::SYS_truncate => (number, here, a, 0, [b, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (libc::SYS_fchmodat, here, a, 0, [b, 0]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (libc::SYS_fchownat, here, a, 0, [b, c]),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (
            libc::SYS_fchownat,
            here,
            a,
            AT_SYMLINK_NOFOLLOW as u64,
            [b, c],
        ),
        _ => return Err(Errno::NOSYS),
    };
    let file = match path {
        0 => caller.find(folder as c_int, b"", AT_EMPTY_PATH)?,
        _ => caller.find(folder as c_int, &caller.read_text(path)?, flags as c_int)?,
    };
    let name = own_name(&file, rules)? + "\0";
    let (name, [first, second]) = (name.as_ptr(), values);
    // SAFETY: the name ends in NUL, and the times are null or as long as two timespecs.
    let result = unsafe {
        match call {
            libc::SYS_truncate => libc::syscall(call, name, first),
            libc::SYS_utimensat if first != 0 => {
                let times = caller.read(first, 2 * size_of::<libc::timespec>())?;
                libc::syscall(call, AT_FDCWD, name, times.as_ptr(), 0)
            }
            _ => libc::syscall(call, AT_FDCWD, name, first, second, 0),
        }
    };
    checked(result).map(Answer::Returns)
}

/// A path that names this very file for as long as it is open. Refuses one that is not the sandbox's.
pub fn own_name(file: &OwnedFd, rules: &Rules) -> Result<String> {
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    let is_own = fs::read_link(&name).is_ok_and(|path| rules.owns(&path));
    is_own.then_some(name).ok_or(Errno::ACCESS)
}

/// Opens the other end of a pseudo-terminal. A rule for /dev/pts would open the user's terminals too.
fn open_terminal(caller: &Caller) -> Result<Answer> {
    let (master, flags) = (caller.descriptor()?, caller.arguments[2] as c_int);
    // SAFETY: the request takes flags, and its result is a new descriptor.
    let other = unsafe {
        let opened = libc::ioctl(
            master.as_raw_fd(),
            libc::TIOCGPTPEER,
            flags | libc::O_NOCTTY,
        );
        OwnedFd::from_raw_fd(checked(opened)? as _)
    };
    caller.give(&other, None, flags).map(Answer::Returns)
}

impl Caller {
    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0_u8; length];
        if self.is_guest() {
            // SAFETY: the guest's own calls name memory that is there. Its file in /proc is closed to it.
            unsafe { ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), length) };
        } else {
            // Docker forbids process_vm_readv.
            let memory = File::open(format!("/proc/{}/mem", self.thread)).or(Err(Errno::ACCESS))?;
            memory
                .read_exact_at(&mut bytes, address)
                .or(Err(Errno::FAULT))?;
        }
        Ok(bytes)
    }

    fn is_guest(&self) -> bool {
        Path::new(&format!("/proc/self/task/{}", self.thread)).exists()
    }

    /// Reads a page at a time, since the one after the text's end may not be there.
    fn read_text(&self, start: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            let next = start.wrapping_add(text.len() as u64);
            text.extend(self.read(next, PAGE - next as usize % PAGE)?);
            if let Some(end) = text.iter().position(|&byte| byte == 0) {
                text.truncate(end);
                return Ok(text);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// A handle of the file that a path means to the caller. The flags are those of the "at" calls.
    pub fn find(&self, folder: c_int, path: &[u8], flags: c_int) -> Result<OwnedFd> {
        let open = |folder: BorrowedFd, path: &[u8], more| {
            let flags = OFlags::PATH | OFlags::CLOEXEC | more;
            openat(folder, OsStr::from_bytes(path), flags, Mode::empty())
        };
        let (start, path) = match (path.strip_prefix(b"/proc/self/"), folder) {
            (Some(rest), _) => (String::new(), rest),
            _ if path.starts_with(b"/") => (String::new(), path),
            (_, AT_FDCWD) => ("cwd".into(), path),
            _ => (format!("fd/{folder}"), path),
        };
        let start = format!("/proc/{}/{start}", self.thread);
        let start = open(CWD, start.as_bytes(), OFlags::empty()).or(Err(Errno::BADF))?;
        match path {
            [] if flags & AT_EMPTY_PATH != 0 => Ok(start),
            _ if flags & AT_SYMLINK_NOFOLLOW != 0 => open(start.as_fd(), path, OFlags::NOFOLLOW),
            _ => open(start.as_fd(), path, OFlags::empty()),
        }
    }

    /// A copy of the descriptor that is the call's first argument.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        let process = self
            .number_in("status", "Tgid:", 10)
            .and_then(Pid::from_raw);
        let process = process::pidfd_open(process.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        // The number of a caller that has died could be a stranger's by now.
        self.ask(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.id)?;
        process::pidfd_getfd(
            process,
            self.arguments[0] as c_int,
            PidfdGetfdFlags::empty(),
        )
    }

    /// Puts a file in the place of the call's first argument, with the flags that this has.
    pub fn replace_descriptor(&self, file: &OwnedFd) -> Result<()> {
        let number = self.arguments[0] as c_int;
        let flags = self.number_in(&format!("fdinfo/{number}"), "flags:", 8);
        let flags = flags.ok_or(Errno::BADF)?;
        rustix::io::ioctl_fionbio(file, flags & libc::O_NONBLOCK != 0)?;
        self.give(file, Some(number), flags).map(drop)
    }

    fn give(&self, file: &OwnedFd, number: Option<c_int>, flags: c_int) -> Result<c_long> {
        let request = libc::seccomp_notif_addfd {
            id: self.id,
            flags: number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: file.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: (flags & libc::O_CLOEXEC) as u32,
        };
        self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request)
    }

    fn number_in(&self, file: &str, label: &str, radix: u32) -> Option<i32> {
        let text = fs::read(format!("/proc/{}/{file}", self.thread)).ok()?;
        let text = String::from_utf8_lossy(&text);
        let number = text.lines().find_map(|line| line.strip_prefix(label))?;
        i32::from_str_radix(number.trim(), radix).ok()
    }

    fn answer(&self, answer: Result<Answer>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Returns(value)) => (value, 0, 0),
            Ok(Answer::Proceeds) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(errno) => (0, -errno.raw_os_error(), 0),
        };
        let id = self.id;
        let response = libc::seccomp_notif_resp {
            id,
            val,
            error,
            flags,
        };
        let _ = self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &response);
    }

    fn ask<T>(&self, request: libc::Ioctl, argument: &T) -> Result<c_long> {
        // SAFETY: each request comes with the structure that it reads.
        checked(unsafe { libc::ioctl(self.calls.as_raw_fd(), request, argument) })
    }
}
