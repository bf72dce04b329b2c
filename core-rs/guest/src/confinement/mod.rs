//! Confines a local sandbox on Linux with no namespaces and no privileges.
//!
//! Landlock decides which files can be opened. It does not cover a file's mode, owner or times, knows no
//! addresses, and on most kernels lets any unix socket be reached. So a seccomp filter hands those calls
//! to the warden, a thread that stays outside and makes the ones that concern only the sandbox.

mod filter;
mod sockets;
mod warden;

use std::ffi::{OsString, c_long};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use rustix::fs::{self, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_FOLDER: u64 = 1 << 3;
const REMOVE_FILE: u64 = 1 << 5;
const MAKE_FILE: u64 = 1 << 8;
const MAKE_DEVICE: u64 = 1 << 6 | 1 << 11;
const TRUNCATE: u64 = 1 << 14;
const CONTROL_DEVICE: u64 = 1 << 15;
const OF_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | CONTROL_DEVICE;

/// The versions of Landlock's interface from which it can do these.
const MOVES_FILES: c_long = 2;
const COVERS_TRUNCATION: c_long = 3;
const COVERS_TCP: c_long = 4;
const COVERS_DEVICES: c_long = 5;
const COVERS_SIGNALS: c_long = 6;

/// The folders that the sandbox can write to and cannot list, opened before it was confined.
static UNLISTED: Mutex<Vec<(PathBuf, Dir)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Rules {
    /// Each path with the rights that hold beneath it.
    paths: Vec<(PathBuf, u64)>,
    /// The folders that are the sandbox's own. They have no symlink in them.
    own: Vec<PathBuf>,
    unlisted: Vec<PathBuf>,
    /// The ports of the host's loopback that it may reach.
    ports: Vec<u16>,
    newest_version: Option<c_long>,
}

impl Rules {
    /// Returns the rules, and the arguments after "--".
    pub fn parse(mut arguments: &[OsString]) -> Option<(Self, &[OsString])> {
        let mut rules = Self::default();
        while let [option, value, rest @ ..] = arguments {
            let mut grant = |rights| rules.paths.push((value.into(), rights));
            match option.to_str()? {
                "--" => return Some((rules, &arguments[1..])),
                "--read" => grant(EXECUTE | READ_FILE | READ_FOLDER),
                "--device" => grant(OF_FILES & !EXECUTE),
                "--unlisted" => {
                    grant(READ_FILE | WRITE_FILE | TRUNCATE | MAKE_FILE | REMOVE_FILE);
                    rules.unlisted.push(value.into());
                }
                "--own" => {
                    grant(!MAKE_DEVICE);
                    rules.own.push(value.into());
                }
                "--reach" => rules.ports.push(value.to_str()?.parse().ok()?),
                "--landlock" => rules.newest_version = Some(value.to_str()?.parse().ok()?),
                _ => return None,
            }
            arguments = rest;
        }
        None
    }

    fn owns(&self, path: &Path) -> bool {
        self.own.iter().any(|folder| path.starts_with(folder))
    }
}

/// Confines the calling thread, which must be the only one, and all that it starts from now on.
pub fn confine(rules: Rules) -> io::Result<()> {
    // SAFETY: with this flag the call only tells the version.
    let version = checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) })
        .map_err(|error| io::Error::other(format!("this kernel offers no Landlock ({error})")))?
        .min(rules.newest_version.unwrap_or(c_long::MAX));
    if version < MOVES_FILES {
        return Err(io::Error::other(
            "its Landlock is that of Linux before 5.19",
        ));
    }
    let ruleset = ruleset(&rules, version)?;
    for path in &rules.unlisted {
        if let Ok(folder) = fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
            crate::lock(&UNLISTED).push((path.clone(), Dir::new(folder)?));
        }
    }
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    thread::set_capabilities(None, sets)?;

    let (hand_over, handed) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || handed.recv().map(|calls| warden::serve(calls, rules)))?;
    // SAFETY: takes no pointers.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    let _ = hand_over.send(filter::install(version)?);
    Ok(())
}

/// The paths in those folders now, whoever made them.
pub fn unlisted_files() -> Vec<String> {
    let mut files = Vec::new();
    for (path, folder) in crate::lock(&UNLISTED).iter_mut() {
        folder.rewind();
        let names = folder
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned());
        files.extend(names.map(|name| path.join(name).display().to_string()));
    }
    files
}

fn ruleset(rules: &Rules, version: c_long) -> io::Result<OwnedFd> {
    let since = |first: c_long, bits: u64| if version >= first { bits } else { 0 };
    let files =
        (TRUNCATE - 1) | since(COVERS_TRUNCATION, TRUNCATE) | since(COVERS_DEVICES, CONTROL_DEVICE);
    // No rule grants binding or connecting, nor signals and abstract sockets beyond the sandbox.
    let handled = [files, since(COVERS_TCP, 0b11), since(COVERS_SIGNALS, 0b11)];
    // SAFETY: the pointer comes with its size, and the result is a new descriptor.
    let ruleset = unsafe {
        let size = size_of_val(&handled);
        let made = libc::syscall(libc::SYS_landlock_create_ruleset, &handled, size, 0);
        OwnedFd::from_raw_fd(checked(made)? as _)
    };
    for (path, rights) in &rules.paths {
        // What is missing or out of this user's reach needs no rule.
        let Ok(beneath) = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else {
            continue;
        };
        let is_folder = FileType::from_raw_mode(fs::fstat(&beneath)?.st_mode).is_dir();
        let rights = rights & files & if is_folder { !0 } else { OF_FILES };
        let rule = [
            &rights.to_ne_bytes()[..],
            &beneath.as_raw_fd().to_ne_bytes(),
        ]
        .concat();
        // SAFETY: the rule is laid out as a landlock_path_beneath_attr, which the 1 names.
        checked(unsafe {
            libc::syscall(
                libc::SYS_landlock_add_rule,
                ruleset.as_raw_fd(),
                1,
                rule.as_ptr(),
                0,
            )
        })?;
    }
    Ok(ruleset)
}

/// The result of a system call that sets errno.
fn checked(result: impl Into<c_long>) -> Result<c_long, Errno> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        result => Ok(result),
    }
}
