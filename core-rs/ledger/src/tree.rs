//! The work directory as the last snapshot saw it.

use std::ffi::CString;
use std::time::Duration;

use rustix::fs::{FileType, RawMode, Stat};
use rustix::time::clock_gettime;
use sha2::{Digest, Sha256};

use crate::copies::Blob;
use crate::system::FILE_CLOCK;

pub(crate) const SYMLINK: u32 = 0o120000;
pub(crate) const SECOND: i64 = 1_000_000_000;

/// One state of a file or symlink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    /// As in `st_mode`.
    pub mode: u32,
    /// For a symlink, its target.
    pub content: Blob,
}

impl Version {
    pub(crate) fn git_mode(&self) -> u32 {
        match self.mode {
            mode if mode & 0o170000 == SYMLINK => SYMLINK,
            mode if mode & 0o100 != 0 => 0o100755,
            _ => 0o100644,
        }
    }
}

/// What changes when an inode does. A program can put the mtime back, but not the ctime.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    pub mode: u32,
    pub size: u64,
    pub mtime: i64,
    pub ctime: i64,
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.wrapping_mul(SECOND).wrapping_add(fraction)
}

/// The clock that the kernel stamps files by.
pub fn file_clock() -> i64 {
    let now = clock_gettime(FILE_CLOCK);
    nanoseconds(now.tv_sec, now.tv_nsec)
}

impl Stamp {
    // The fields' types differ between systems.
    #[allow(clippy::unnecessary_cast)]
    pub fn of(stat: &Stat) -> Self {
        Self {
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            mode: stat.st_mode as u32,
            size: stat.st_size as u64,
            mtime: nanoseconds(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            ctime: nanoseconds(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as RawMode)
    }

    /// The longest time in which two edits can get the same ctime. Some filesystems count in seconds.
    pub fn tick(&self) -> Duration {
        Duration::from_millis(if self.ctime % SECOND == 0 { 2020 } else { 20 })
    }

    /// Whether every edit after `now` is sure to change the stamp.
    pub fn is_settled(&self, now: i64) -> bool {
        self.ctime.saturating_add(self.tick().as_nanos() as i64) < now
    }
}

/// Why something is watched by its stamp alone.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    TooLarge,
    Forbidden,
}

#[derive(Default)]
pub(crate) enum Node {
    /// Not there, or a socket, pipe or device.
    #[default]
    Nothing,
    /// The stamp is there only if it had settled, so that it vouches for the content.
    File(Version, Option<Stamp>),
    Folder(Box<Folder>),
    Opaque(Stamp, Obstacle),
}

#[derive(Default)]
pub(crate) struct Folder {
    /// By name.
    pub entries: Vec<(CString, Node)>,
    /// There only if it had settled, so that it vouches for the names.
    pub stamp: Option<Stamp>,
    /// None if there is no file below it.
    pub digest: Option<[u8; 32]>,
}

impl Folder {
    /// Covers names, contents and the modes that git knows; of an opaque file, only the size.
    pub fn update_digest(&mut self) {
        let mut hasher = None;
        for (name, node) in &self.entries {
            let (mode, digest) = match node {
                Node::File(version, _) => (version.git_mode(), version.content.sha256),
                Node::Opaque(stamp, _) => (0, Sha256::digest(stamp.size.to_be_bytes()).into()),
                Node::Folder(folder) => match folder.digest {
                    Some(digest) => (0o040000, digest),
                    None => continue,
                },
                Node::Nothing => continue,
            };
            let hasher = hasher.get_or_insert_with(Sha256::new);
            hasher.update(name.as_bytes_with_nul());
            hasher.update(mode.to_be_bytes());
            hasher.update(digest);
        }
        self.digest = hasher.map(|hasher| hasher.finalize().into());
    }
}

pub(crate) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    match folder {
        [] => name.into(),
        _ => [folder, name].join(&b'/'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_from_the_current_tick_vouches_for_nothing() {
        let at = |ctime| Stamp {
            ctime,
            ..Stamp::of(&rustix::fs::stat("/").unwrap())
        };
        let now = 100 * SECOND + SECOND / 2;
        assert!(!at(now).is_settled(now));
        assert!(!at(now + SECOND).is_settled(now));
        assert!(!at(now - SECOND / 100).is_settled(now));
        assert!(at(now - SECOND / 10).is_settled(now));
        assert!(!at(99 * SECOND).is_settled(now));
        assert!(at(97 * SECOND).is_settled(now));
    }
}
