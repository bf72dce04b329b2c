//! Deletes a tree, read-only folders included, without following symlinks or entering other mounts.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dev, Dir, Mode, OFlags};
use rustix::io::Errno;

use crate::system::{open_handle, set_mode};

/// Deeper folders are moved to the top and deleted from there, so few descriptors are open at once.
const MAX_DEPTH: usize = 64;

struct Removal<'a> {
    top: &'a Path,
    device: Dev,
    moved: Vec<CString>,
    moves: usize,
}

/// Removes all that can be removed.
pub fn remove(top: &Path) {
    let (Ok(stat), Ok(name)) = (fs::lstat(top), CString::new(top.as_os_str().as_bytes())) else {
        return;
    };
    let mut removal = Removal {
        top,
        device: stat.st_dev,
        moved: Vec::new(),
        moves: 0,
    };
    removal.remove(CWD, &name, 0);
    while let Some(path) = removal.moved.pop() {
        removal.remove(CWD, &path, 0);
    }
    let _ = fs::rmdir(top);
}

impl Removal<'_> {
    fn remove(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> Option<()> {
        match fs::unlinkat(parent, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => return Some(()),
            Err(_) => {}
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = open_handle(parent, name, flags).ok()?;
        let stat = fs::fstat(&handle)
            .ok()
            .filter(|stat| stat.st_dev == self.device)?;
        if stat.st_mode & 0o700 != 0o700 {
            let _ = set_mode(&handle, 0o700_u32);
        }
        if depth == MAX_DEPTH {
            self.moves += 1;
            let path = self.top.join(format!(".proveout-deep-{}", self.moves));
            fs::renameat(parent, name, CWD, &path).ok()?;
            self.moved
                .push(CString::new(path.as_os_str().as_bytes()).ok()?);
            return Some(());
        }
        let entries = Dir::new(fs::openat(&handle, c".", flags, Mode::empty()).ok()?).ok()?;
        let names: Vec<CString> = (entries.map_while(Result::ok))
            .map(|entry| entry.file_name().into())
            .collect();
        for name in names
            .iter()
            .filter(|name| !matches!(name.to_bytes(), b"." | b".."))
        {
            self.remove(handle.as_fd(), name, depth + 1);
        }
        fs::unlinkat(parent, name, AtFlags::REMOVEDIR).ok()
    }
}
