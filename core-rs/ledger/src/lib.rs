//! The ledger: snapshots of a work directory, and what an agent changed between them.
//!
//! Passing a limit is no error. The ledger stops recording, and its report says why.

mod attribution;
mod copies;
mod empty_folders;
mod excludes;
mod limits;
mod lines;
mod patch;
mod scan;
mod system;
mod tree;
mod unrecorded;

use std::path::PathBuf;
use std::sync::Arc;

use self::attribution::Attribution;
pub use self::attribution::{Change, Turn};
pub use self::copies::{Blob, Copies};
pub use self::empty_folders::FolderChanges;
pub use self::excludes::Excludes;
pub use self::limits::{Limits, Unavailable};
use self::scan::Scan;
use self::tree::{Folder, Stamp};
pub use self::tree::{Version, file_clock};
pub use self::unrecorded::{FileTime, Reach, Unrecorded, Watch};

pub struct Ledger {
    workdir: PathBuf,
    excludes: Excludes,
    limits: Limits,
    copies: Arc<Copies>,
    tree: Folder,
    /// How many entries the last snapshot met. None before the baseline.
    entries: Option<usize>,
    /// A digest of what the last snapshot met and no record can hold, such as pipes and owners.
    attributes: u64,
    /// All that the last snapshot met, by path, if it ended a turn.
    stamps: Vec<(Vec<u8>, Stamp)>,
    attribution: Result<Attribution, Unavailable>,
}

/// What the agent changed, up to the last snapshot.
pub struct Report {
    /// The net change over all turns, by path.
    pub files: Vec<Change>,
    pub turns: Vec<Turn>,
    pub patch: Option<Blob>,
    /// Every blob that is named above as a patch or as a file's content afterwards, once.
    pub blobs: Vec<Blob>,
    pub copies: Arc<Copies>,
}

impl Ledger {
    pub fn new(workdir: PathBuf, excludes: Excludes, limits: Limits) -> Self {
        Self {
            workdir,
            excludes,
            limits,
            copies: Arc::default(),
            tree: Folder::default(),
            entries: None,
            attributes: 0,
            stamps: Vec::new(),
            attribution: Ok(Attribution::default()),
        }
    }

    /// Credits what changed since the last snapshot to a turn, or to nobody. The first is the baseline.
    pub fn snapshot(&mut self, turn: Option<u32>) {
        if let Err(reason) = self.try_snapshot(turn) {
            self.attribution = Err(reason);
            self.tree = Folder::default();
            self.copies = Arc::default();
        }
    }

    fn try_snapshot(&mut self, turn: Option<u32>) -> Result<(), Unavailable> {
        let attribution = self.attribution.as_mut().map_err(|reason| reason.clone())?;
        let turn = turn.filter(|_| self.entries.is_some());
        let tree_before = self.tree.digest.unwrap_or_default();
        let empty_before = turn.map(|_| empty_folders::find(&self.tree));
        let scan = Scan::new(&self.excludes, &self.limits, &self.copies, turn.is_some());
        let found = scan.run(&self.workdir, &mut self.tree, self.entries.unwrap_or(0))?;
        let changes = found.changes;
        self.entries = Some(found.entries);
        (self.attributes, self.stamps) = (found.attributes, found.stamps);
        match turn.zip(empty_before) {
            Some((turn, before)) => {
                let after = empty_folders::find(&self.tree);
                attribution.folders(turn).extend(&before, &after, &changes);
                attribution.credit(turn, tree_before, changes, &self.copies, &self.limits)
            }
            None => Ok(()),
        }
    }

    /// Files and folders that any snapshot met and did not record.
    pub fn left_out(&self) -> Vec<Vec<u8>> {
        self.excludes.noted()
    }

    pub fn report(&mut self) -> Result<Report, Unavailable> {
        let attribution = self.attribution.as_mut().map_err(|reason| reason.clone())?;
        attribution.report(&self.copies, &self.limits)
    }
}
