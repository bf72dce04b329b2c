//! Reads a file or symlink that may have changed, and copies it if it has.

use std::fs::File;
use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::{Place, Scan, Scanned};
use crate::copies::Blob;
use crate::limits::{Unavailable, mebibytes};
use crate::tree::{Node, Obstacle, Stamp, Version};

const PIECE: u64 = 256 << 10;

enum Source {
    File(File),
    Target(Vec<u8>),
}

impl Source {
    /// The stamp is of what was opened, which may be newer than what was seen.
    fn open(place: Place, seen: Stamp) -> rustix::io::Result<(Self, Stamp, u64)> {
        if seen.kind() == FileType::Symlink {
            let target = fs::readlinkat(place.parent, place.name, [])?.into_bytes();
            let size = target.len() as u64;
            return Ok((Self::Target(target), seen, size));
        }
        let file = place.open(OFlags::RDONLY)?;
        let stamp = Stamp::of(&fs::fstat(&file)?);
        if stamp.kind() != FileType::RegularFile {
            return Err(Errno::NOENT);
        }
        Ok((Self::File(file.into()), stamp, stamp.size))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<usize> {
        match self {
            Self::File(file) => file.read_at(buffer, offset),
            Self::Target(target) => std::io::Read::read(&mut &target[offset as usize..], buffer),
        }
    }
}

impl Scan<'_> {
    pub(super) fn file(
        &self,
        place: Place,
        seen: Stamp,
        node: &mut Node,
    ) -> rustix::io::Result<Scanned> {
        Ok(match Source::open(place, seen) {
            Err(Errno::ACCESS | Errno::PERM) => self.opaque(place, seen, Obstacle::Forbidden, node),
            Err(error) => return Err(error),
            Ok((_, stamp, size)) if size > self.limits.file_bytes => {
                self.opaque(place, stamp, Obstacle::TooLarge, node)
            }
            Ok((source, stamp, size)) => self.record(place, &source, stamp, size, node),
        })
    }

    fn record(
        &self,
        place: Place,
        source: &Source,
        stamp: Stamp,
        size: u64,
        node: &mut Node,
    ) -> Scanned {
        if self.bytes_read.fetch_add(size, Relaxed) + size > self.limits.read_bytes {
            let limit = mebibytes(self.limits.read_bytes);
            let what = format!("The work directory holds more than {limit} of files to read.");
            return Err(Unavailable::past_limit(what));
        }
        let before = match mem::take(node) {
            Node::File(version, _) => Some(version),
            other => self.forget(&place.path(), other).map(|_| None)?,
        };
        let content = match before.map(|version| version.content) {
            Some(known)
                if known.size == size && known == self.read(place, source, size, None)? =>
            {
                known
            }
            _ => {
                let ceiling = match self.changes {
                    Some(_) => self.copied_before + self.limits.report_bytes,
                    None => self.limits.ceiling_for(size),
                };
                self.read(place, source, size, self.copies.reserve(size, ceiling))?
            }
        };
        let mode = stamp.mode;
        let after = Version { mode, content };
        *node = Node::File(
            after,
            Some(stamp).filter(|stamp| stamp.is_settled(self.began)),
        );
        let changed = before != Some(after);
        if changed {
            self.note(place.path(), before, Some(after))?;
        }
        Ok(changed)
    }

    /// Digests at most `size` bytes, and copies the very same bytes to `offset` if there is one.
    fn read(
        &self,
        place: Place,
        source: &Source,
        size: u64,
        offset: Option<u64>,
    ) -> Result<Blob, Unavailable> {
        let mut buffer = vec![0; size.min(PIECE) as usize];
        let (mut hasher, mut done) = (Sha256::new(), 0);
        while done < size {
            let count = source
                .read_at(&mut buffer[..(size - done).min(PIECE) as usize], done)
                .map_err(|error| Unavailable::unreadable(&place.path(), error))?;
            if count == 0 {
                break;
            }
            hasher.update(&buffer[..count]);
            if let Some(offset) = offset {
                self.copies.write(offset + done, &buffer[..count])?;
            }
            done += count as u64;
        }
        Ok(Blob {
            sha256: hasher.finalize().into(),
            size: done,
            offset,
        })
    }
}
