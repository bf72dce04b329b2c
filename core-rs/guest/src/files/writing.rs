//! Writes files, folders and symlinks, replacing what is in their way and never following it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use proveout_ledger::file_clock;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::folder::Folder;
use super::{WRITING, removal, sha256};
use crate::dispatch::DONE;
use crate::failure::{Failure, Outcome};
use crate::proto::{Entry, EntryKind, FileTime, WriteFiles, guest_frame::Body};
use crate::sandbox::Sandbox;
use crate::system::{permissions, set_mode};

pub fn write(sandbox: &Sandbox, request: WriteFiles) -> Outcome<Body> {
    crate::ledger::note_activity();
    for entry in &request.entries {
        let _writing = crate::lock(&WRITING);
        let path = without_dots(&sandbox.resolve(&entry.path));
        let target = Target {
            path: &path,
            workdir: &sandbox.workdir,
        };
        let failed = |error: io::Error| Failure::io("write", &path, error);
        if entry.remove {
            target.remove().map_err(failed)?;
            continue;
        }
        match entry.kind() {
            EntryKind::Directory => target.write_folder(entry).map_err(failed)?,
            EntryKind::Symlink => target.write_symlink(entry).map_err(failed)?,
            EntryKind::File if target.write_file(entry).map_err(failed)? => {}
            EntryKind::File => {
                let message = format!(
                    "{} changed on its way into the sandbox, so it was not kept. Write it again.",
                    path.display()
                );
                return Err(Failure::new("checksum-mismatch", message));
            }
            EntryKind::Unspecified => {
                let message = format!("{} is no file, folder or symlink.", path.display());
                return Err(Failure::bad_request(message));
            }
        }
    }
    set_times(sandbox, &request.times)?;
    Ok(DONE)
}

/// Returns once the clock has passed them, so that what is written next is newer.
fn set_times(sandbox: &Sandbox, times: &[FileTime]) -> Outcome<()> {
    const SECOND: i64 = 1_000_000_000;
    // Python holds a time as a float, which cannot tell much smaller steps.
    const STEP: i64 = 1_000;
    let ordered = times.iter().filter(|time| !time.is_fixed);
    let order = Vec::from_iter(BTreeSet::from_iter(ordered.map(|time| time.unix_nano)));
    let now = file_clock();
    for time in times {
        let nanoseconds = match order.binary_search(&time.unix_nano) {
            Ok(rank) if !time.is_fixed => now + STEP * rank as i64,
            _ => time.unix_nano,
        };
        let stamp = Timespec {
            tv_sec: nanoseconds.div_euclid(SECOND),
            tv_nsec: nanoseconds.rem_euclid(SECOND) as _,
        };
        let both = Timestamps {
            last_access: stamp,
            last_modification: stamp,
        };
        let path = sandbox.resolve(time.path.as_bytes());
        match fs::utimensat(CWD, &path, &both, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => {}
            Err(error) => return Err(Failure::io("write", &path, io::Error::from(error))),
        }
    }
    while (now..now + STEP * order.len() as i64).contains(&file_clock()) {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Resolves ".." by the text alone, since the kernel would go through symlinks to do it.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

struct Target<'a> {
    path: &'a Path,
    workdir: &'a Path,
}

impl Target<'_> {
    /// Outside the work directory, symlinks to folders are the image's own, such as /lib.
    fn may_follow(&self, folder: &Path) -> bool {
        !folder.starts_with(self.workdir) || self.workdir.parent().is_none()
    }

    /// Opens the folder that holds the target, making it if need be.
    fn place(&self) -> io::Result<(Folder, &OsStr)> {
        let (parent, name) = (self.path.parent().zip(self.path.file_name())).ok_or(Errno::ISDIR)?;
        let mut folder = Folder::root()?;
        let mut reached = PathBuf::from("/");
        for step in parent.iter().skip(1) {
            reached.push(step);
            (folder, _) = folder.enter(step, self.may_follow(&reached))?;
        }
        Ok((folder, name))
    }

    fn remove(&self) -> io::Result<()> {
        let below = self
            .path
            .strip_prefix(self.workdir)
            .or(Err(Errno::ACCESS))?;
        let names: Vec<&OsStr> = below.iter().collect();
        let (name, parents) = names.split_last().ok_or(Errno::ACCESS)?;
        let mut folders = vec![Folder::open(self.workdir)?];
        for (depth, parent) in parents.iter().enumerate() {
            match folders[depth].find(parent)? {
                Some(folder) => folders.push(folder),
                None => return Ok(()),
            }
        }
        let holder = &folders[parents.len()];
        match holder.kind_of(name) {
            Err(Errno::NOENT) => return Ok(()),
            Ok(FileType::Directory) => removal::remove(self.path),
            _ => holder.unlink(name)?,
        }
        for (folder, child) in folders.iter().zip(parents).rev() {
            let prune = || fs::unlinkat(folder, *child, AtFlags::REMOVEDIR);
            if folder.insist(prune).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn write_folder(&self, entry: &Entry) -> io::Result<()> {
        if self.path.parent().is_none() {
            return Ok(());
        }
        let (parent, name) = self.place()?;
        let follow = self.may_follow(self.path);
        let (folder, is_new) = match parent.enter(name, follow) {
            Err(Errno::NOTDIR) => parent
                .unlink(name)
                .and_then(|()| parent.enter(name, follow)),
            entered => entered,
        }?;
        // An upload into the work directory, or into a folder such as /tmp, leaves that folder's mode alone.
        let is_below_workdir = !follow && self.path != self.workdir;
        if is_new || (is_below_workdir && entry.mode.is_some()) {
            match set_mode(&folder, entry.mode.unwrap_or(0o755)) {
                Err(Errno::PERM) if !is_new => {}
                result => result?,
            }
        }
        Ok(())
    }

    fn write_symlink(&self, entry: &Entry) -> io::Result<()> {
        let (parent, name) = self.place()?;
        parent.unlink(name)?;
        Ok(parent.insist(|| fs::symlinkat(entry.data.as_slice(), &parent, name))?)
    }

    /// Returns whether the file has the digest that it must have. If not, it is removed.
    fn write_file(&self, entry: &Entry) -> io::Result<bool> {
        let (parent, name) = self.place()?;
        let file = match entry.offset {
            0 => create(&parent, name)?,
            _ => parent.reopen(name)?.into(),
        };
        file.write_all_at(&entry.data, entry.offset)?;
        if entry.more {
            return Ok(true);
        }
        if !entry.sha256.is_empty() && !sha256(&file)?.eq_ignore_ascii_case(&entry.sha256) {
            parent.unlink(name)?;
            return Ok(false);
        }
        fs::fchmod(&file, permissions(entry.mode.unwrap_or(0o644)))?;
        Ok(true)
    }
}

/// A new inode, so that neither a hard link nor an open descriptor reaches what is written.
fn create(parent: &Folder, name: &OsStr) -> io::Result<File> {
    match parent.unlink(name) {
        // A mounted file, such as /etc/hosts, can only be written in place.
        Err(Errno::BUSY) => {
            let file = File::from(parent.reopen(name)?);
            file.set_len(0)?;
            return Ok(file);
        }
        result => result?,
    }
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = parent.insist(|| fs::openat(parent, name, flags, Mode::from(0o600)))?;
    Ok(file.into())
}
