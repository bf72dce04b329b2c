//! Folders with no recorded file below them, which no list of changed files shows.

use std::collections::BTreeSet;

use crate::attribution::Change;
use crate::tree::{Folder, Node, join};

/// The most that one turn's paths may come to.
const MOST_BYTES: usize = 64 << 10;

pub(crate) type Paths = BTreeSet<Vec<u8>>;

/// What one turn did to such folders.
#[derive(Clone, Default)]
pub struct FolderChanges {
    /// Empty afterwards, and either not so before or the parent of one that was removed.
    pub left_empty: BTreeSet<String>,
    /// Empty before, and no folder afterwards.
    pub removed: BTreeSet<String>,
    /// Some are not listed: they did not fit, or their paths are not UTF-8.
    pub is_partial: bool,
    bytes: usize,
}

pub(crate) fn find(tree: &Folder) -> Paths {
    let mut found = Paths::new();
    let mut pending = vec![(Vec::new(), tree)];
    while let Some((path, folder)) = pending.pop() {
        for (name, node) in &folder.entries {
            if let Node::Folder(inner) = node {
                let path = join(&path, name.as_bytes());
                if inner.digest.is_none() {
                    found.insert(path.clone());
                }
                pending.push((path, inner));
            }
        }
    }
    found
}

fn parents(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let slashes = (0..path.len()).rev().filter(|&at| path[at] == b'/');
    slashes.map(|at| &path[..at])
}

impl FolderChanges {
    pub(crate) fn extend(&mut self, before: &Paths, after: &Paths, files: &[Change]) {
        let written = files.iter().filter(|file| file.after.is_some());
        let filled: BTreeSet<_> = written.flat_map(|file| parents(&file.path)).collect();
        for path in after.difference(before) {
            self.note(path, |this| &mut this.left_empty);
        }
        for path in before.difference(after) {
            if !filled.contains(path.as_slice()) {
                self.note(path, |this| &mut this.removed);
                if let Some(parent) = parents(path).next().filter(|&one| after.contains(one)) {
                    self.note(parent, |this| &mut this.left_empty);
                }
            }
        }
    }

    fn note(&mut self, path: &[u8], list: fn(&mut Self) -> &mut BTreeSet<String>) {
        match str::from_utf8(path) {
            Ok(text) if self.bytes + text.len() <= MOST_BYTES => {
                if list(self).insert(text.into()) {
                    self.bytes += text.len();
                }
            }
            _ => self.is_partial = true,
        }
    }
}
