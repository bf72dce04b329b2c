//! Copies of file contents, in one file that has no name and so is out of the agent's reach.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

use crate::limits::Unavailable;
use crate::system::nameless_file;

/// Some bytes, known by their digest.
#[derive(Clone, Copy, Debug)]
pub struct Blob {
    pub sha256: [u8; 32],
    pub size: u64,
    /// Where its copy begins. None if there was no room for one.
    pub(crate) offset: Option<u64>,
}

impl PartialEq for Blob {
    fn eq(&self, other: &Self) -> bool {
        self.sha256 == other.sha256
    }
}

/// Only ever grows. It is a file so that a sandbox's memory limit is left to the agent.
#[derive(Default)]
pub struct Copies {
    file: OnceLock<io::Result<File>>,
    end: AtomicU64,
}

impl Copies {
    fn file(&self) -> Result<&File, Unavailable> {
        let file = self.file.get_or_init(nameless_file);
        file.as_ref().map_err(Unavailable::cannot_copy)
    }

    pub(crate) fn used(&self) -> u64 {
        self.end.load(Ordering::Relaxed)
    }

    /// Returns where the room begins, unless it would end past the ceiling.
    pub(crate) fn reserve(&self, size: u64, ceiling: u64) -> Option<u64> {
        let grow = |end: u64| (size == 0 || end + size <= ceiling).then_some(end + size);
        self.end
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow)
            .ok()
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Unavailable> {
        let written = self.file()?.write_all_at(bytes, offset);
        written.map_err(Unavailable::cannot_copy)
    }

    /// Keeps the pieces as one blob. Nothing else may reserve room meanwhile.
    pub(crate) fn add(
        &self,
        pieces: impl IntoIterator<Item = Result<Vec<u8>, Unavailable>>,
    ) -> Result<Blob, Unavailable> {
        let (start, mut hasher) = (self.used(), Sha256::new());
        for piece in pieces {
            let piece = piece?;
            self.write(
                self.end.fetch_add(piece.len() as u64, Ordering::Relaxed),
                &piece,
            )?;
            hasher.update(&piece);
        }
        Ok(Blob {
            sha256: hasher.finalize().into(),
            size: self.used() - start,
            offset: Some(start),
        })
    }

    /// At most `length` bytes of a blob, beginning at `start`.
    pub fn read(&self, blob: &Blob, start: u64, length: u64) -> Result<Vec<u8>, Unavailable> {
        let offset = blob
            .offset
            .expect("a change is credited only if it has copies");
        let mut bytes = vec![0; length.min(blob.size.saturating_sub(start)) as usize];
        if !bytes.is_empty() {
            let read = self.file()?.read_exact_at(&mut bytes, offset + start);
            read.map_err(Unavailable::cannot_copy)?;
        }
        Ok(bytes)
    }

    pub(crate) fn read_all(&self, blob: &Blob) -> Result<Vec<u8>, Unavailable> {
        self.read(blob, 0, blob.size)
    }
}
