//! What each turn changed, and what the turns add up to.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::copies::{Blob, Copies};
use crate::empty_folders::FolderChanges;
use crate::limits::{Limits, Unavailable, mebibytes};
use crate::tree::{SYMLINK, Version};
use crate::{Report, lines, patch};

/// A path whose two states differ. None means that there is no file.
#[derive(Clone, Debug)]
pub struct Change {
    /// Relative to the work directory.
    pub path: Vec<u8>,
    pub before: Option<Version>,
    pub after: Option<Version>,
}

impl Change {
    /// A path that is not UTF-8 is reported twice: as it is, and with up to four characters to a byte.
    fn path_bytes(&self) -> u64 {
        self.path.len() as u64
            * if str::from_utf8(&self.path).is_ok() {
                1
            } else {
                5
            }
    }
}

pub struct Turn {
    pub index: u32,
    /// A digest of the work directory as the turn found it. Zeros if it had no file.
    pub tree_before: [u8; 32],
    pub files: Vec<Change>,
    pub folders: FolderChanges,
}

/// What the agent did to one path over several snapshots.
#[derive(Clone, Copy)]
struct Span {
    /// As the agent first found it.
    before: Option<Version>,
    /// As the agent last left it.
    after: Option<Version>,
    /// `after`, without what others wrote between the agent's changes.
    own: Option<Version>,
}

#[derive(Default)]
struct Spans(BTreeMap<Vec<u8>, Span>);

#[derive(Default)]
pub(crate) struct Attribution {
    net: Spans,
    turns: BTreeMap<u32, ([u8; 32], Spans)>,
    folders: BTreeMap<u32, FolderChanges>,
    change_count: usize,
    path_bytes: u64,
    patch: Option<Blob>,
}

impl Spans {
    /// A path that is back as the agent found it is forgotten.
    fn extend(&mut self, change: &Change, copies: &Copies) -> Result<(), Unavailable> {
        let Change { before, after, .. } = *change;
        match self.0.entry(change.path.clone()) {
            Entry::Vacant(entry) => drop(entry.insert(Span {
                before,
                after,
                own: after,
            })),
            Entry::Occupied(mut entry) => {
                let span = entry.get_mut();
                (span.own, span.after) = (replay(change, span.own, copies)?, after);
                if span.own == span.before {
                    entry.remove();
                }
            }
        }
        Ok(())
    }

    fn changes(&self) -> Vec<Change> {
        let change = |(path, span): (&Vec<u8>, &Span)| Change {
            path: path.clone(),
            before: span.before,
            after: span.after,
        };
        self.0.iter().map(change).collect()
    }
}

/// Makes a change again on `own`, which lacks what others wrote before the change.
/// Where that cannot be done line by line, the agent's later version stands whole.
fn replay(
    change: &Change,
    own: Option<Version>,
    copies: &Copies,
) -> Result<Option<Version>, Unavailable> {
    let (Some(found), Some(left), Some(own)) = (change.before, change.after, own) else {
        return Ok(change.after);
    };
    let versions = [found, left, own];
    if found == own || versions.iter().any(|version| version.git_mode() == SYMLINK) {
        return Ok(change.after);
    }
    let mode = if left.mode == found.mode {
        own.mode
    } else {
        left.mode
    };
    let content = if left.content == found.content {
        own.content
    } else {
        let [found_bytes, left_bytes, own_bytes] =
            versions.map(|version| copies.read_all(&version.content));
        let texts = [found_bytes?, left_bytes?, own_bytes?];
        if texts.iter().any(|text| lines::is_binary(text)) {
            left.content
        } else {
            copies.add([Ok(lines::replay(&texts[0], &texts[1], &texts[2]))])?
        }
    };
    Ok(Some(Version { mode, content }))
}

impl Attribution {
    pub fn folders(&mut self, turn: u32) -> &mut FolderChanges {
        self.folders.entry(turn).or_default()
    }

    pub fn credit(
        &mut self,
        turn: u32,
        tree_before: [u8; 32],
        changes: Vec<Change>,
        copies: &Copies,
        limits: &Limits,
    ) -> Result<(), Unavailable> {
        self.change_count += changes.len();
        if self.change_count > limits.changes {
            let what = format!("The agent changed more than {} files.", limits.changes);
            return Err(Unavailable::past_limit(what));
        }
        self.path_bytes += changes.iter().map(Change::path_bytes).sum::<u64>();
        if self.path_bytes > limits.path_bytes {
            let limit = mebibytes(limits.path_bytes);
            let what =
                format!("The paths of the files that the agent changed come to more than {limit}.");
            return Err(Unavailable::past_limit(what));
        }
        let (_, spans) = self
            .turns
            .entry(turn)
            .or_insert((tree_before, Spans::default()));
        for change in &changes {
            spans.extend(change, copies)?;
            self.net.extend(change, copies)?;
            self.patch = None;
        }
        room_left(&self.contents(), limits).map(drop)
    }

    fn contents(&self) -> BTreeMap<[u8; 32], Blob> {
        let spans = self
            .turns
            .values()
            .map(|(_, spans)| spans)
            .chain([&self.net]);
        let versions = spans.flat_map(|spans| spans.0.values().filter_map(|span| span.after));
        versions
            .map(|version| (version.content.sha256, version.content))
            .collect()
    }

    pub fn report(&mut self, copies: &Arc<Copies>, limits: &Limits) -> Result<Report, Unavailable> {
        let mut blobs = self.contents();
        if self.patch.is_none() {
            self.patch = Some(self.write_patch(copies, room_left(&blobs, limits)?, limits)?);
        }
        let patch = self.patch.filter(|patch| patch.size > 0);
        blobs.extend(patch.map(|patch| (patch.sha256, patch)));
        let turns = self
            .turns
            .iter()
            .map(|(&index, (tree_before, spans))| Turn {
                index,
                tree_before: *tree_before,
                files: spans.changes(),
                folders: self.folders.get(&index).cloned().unwrap_or_default(),
            });
        Ok(Report {
            files: self.net.changes(),
            turns: turns.collect(),
            patch,
            blobs: blobs.into_values().collect(),
            copies: copies.clone(),
        })
    }

    fn write_patch(
        &self,
        copies: &Copies,
        mut room: u64,
        limits: &Limits,
    ) -> Result<Blob, Unavailable> {
        copies.add(self.net.0.iter().map(|(path, span)| {
            let text = patch::of_file(path, span.before, span.own, copies)?;
            room = room
                .checked_sub(text.len() as u64)
                .ok_or_else(|| limits.report_too_large())?;
            Ok(text)
        }))
    }
}

fn room_left(blobs: &BTreeMap<[u8; 32], Blob>, limits: &Limits) -> Result<u64, Unavailable> {
    let room = limits
        .report_bytes
        .checked_sub(blobs.values().map(|blob| blob.size).sum());
    room.ok_or_else(|| limits.report_too_large())
}
