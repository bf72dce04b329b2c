//! A folder that is held open, so that nothing can be swapped in on the way to it.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::system::{open_handle, set_mode};

pub struct Folder(OwnedFd);

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    pub fn root() -> Result<Self> {
        Self::open(Path::new("/"))
    }

    pub fn open(path: &Path) -> Result<Self> {
        open_handle(CWD, path, OFlags::DIRECTORY).map(Self)
    }

    /// The folder of this name, if there is one. A symlink is none.
    pub fn find(&self, name: &OsStr) -> Result<Option<Self>> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
        match self.insist(|| open_handle(self, name, flags)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => opened.map(Self).map(Some),
        }
    }

    /// Enters a folder, which is made if it is missing. A symlink in its place is followed or replaced.
    /// Also returns whether the folder is new.
    pub fn enter(&self, name: &OsStr, follow: bool) -> Result<(Self, bool)> {
        let mut flags = OFlags::DIRECTORY;
        flags.set(OFlags::NOFOLLOW, !follow);
        let open = || self.insist(|| open_handle(self, name, flags).map(Self));
        match open() {
            Ok(folder) => return Ok((folder, false)),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            Err(error) => return Err(error),
        }
        match self.kind_of(name) {
            Ok(FileType::Symlink) => self.unlink(name)?,
            Ok(FileType::Directory) | Err(_) => {}
            Ok(_) => return Err(Errno::NOTDIR),
        }
        match self.insist(|| fs::mkdirat(self, name, Mode::from(0o755))) {
            Ok(()) => Ok((open()?, true)),
            Err(Errno::EXIST) => Ok((open()?, false)),
            Err(error) => Err(error),
        }
    }

    pub fn kind_of(&self, name: &OsStr) -> Result<FileType> {
        let stat = self.insist(|| fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW))?;
        Ok(FileType::from_raw_mode(stat.st_mode))
    }

    /// Removes anything but a folder, if it is there.
    pub fn unlink(&self, name: &OsStr) -> Result<()> {
        match self.insist(|| fs::unlinkat(self, name, AtFlags::empty())) {
            Err(Errno::NOENT) => Ok(()),
            // How macOS refuses a folder.
            Err(Errno::PERM) if self.kind_of(name) == Ok(FileType::Directory) => Err(Errno::ISDIR),
            result => result,
        }
    }

    /// Does something in this folder. If its mode forbids that and it is the user's own,
    /// the mode is lifted meanwhile.
    pub fn insist<T>(&self, act: impl Fn() -> Result<T>) -> Result<T> {
        with_access(self.as_fd(), act)
    }

    /// Opens the regular file at `name` for reading and writing, whatever its mode.
    pub fn reopen(&self, name: &OsStr) -> Result<OwnedFd> {
        let handle = self.insist(|| open_handle(self, name, OFlags::NOFOLLOW))?;
        if FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) != FileType::RegularFile {
            return Err(Errno::STALE);
        }
        let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.insist(|| {
            with_access(handle.as_fd(), || {
                fs::openat(self, name, flags, Mode::empty())
            })
        })
    }
}

fn with_access<T>(handle: BorrowedFd, act: impl Fn() -> Result<T>) -> Result<T> {
    match act() {
        Err(Errno::ACCESS) => {}
        result => return result,
    }
    let mode = fs::fstat(handle)?.st_mode;
    set_mode(handle, mode | 0o700).or(Err(Errno::ACCESS))?;
    let result = act();
    set_mode(handle, mode)?;
    result
}
