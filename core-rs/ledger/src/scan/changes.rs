//! Notes what a snapshot finds changed, and refuses a change by the agent that cannot be recorded whole.

use std::sync::atomic::Ordering::Relaxed;

use super::{Place, Scan, Scanned};
use crate::attribution::Change;
use crate::limits::{Shown, Unavailable, mebibytes};
use crate::tree::{Node, Obstacle, Stamp, Version, file_clock, join};

impl Scan<'_> {
    /// Notes that all of this is gone.
    pub(super) fn forget(&self, path: &[u8], node: Node) -> Scanned {
        match node {
            Node::Nothing => return Ok(false),
            Node::File(version, _) => self.note(path.into(), Some(version), None)?,
            Node::Opaque(_, obstacle) => self.refuse_in_turn(path, obstacle)?,
            Node::Folder(folder) => {
                for (name, node) in folder.entries {
                    self.forget(&join(path, name.as_bytes()), node)?;
                }
            }
        }
        Ok(true)
    }

    pub(super) fn opaque(
        &self,
        place: Place,
        stamp: Stamp,
        obstacle: Obstacle,
        node: &mut Node,
    ) -> Scanned {
        self.refuse_in_turn(&place.path(), obstacle)?;
        if !stamp.is_settled(file_clock()) {
            self.unsettled
                .fetch_max(stamp.tick().as_millis() as u64, Relaxed);
        }
        *node = Node::Opaque(stamp, obstacle);
        Ok(true)
    }

    /// What cannot be read does no harm for as long as the agent leaves it alone.
    fn refuse_in_turn(&self, path: &[u8], obstacle: Obstacle) -> Result<(), Unavailable> {
        if self.changes.is_none() {
            return Ok(());
        }
        let (path, limit) = (Shown(path), mebibytes(self.limits.file_bytes));
        Err(Unavailable::past_limit(match obstacle {
            Obstacle::TooLarge => {
                format!("The agent changed {path}, which is larger than {limit}.")
            }
            Obstacle::Forbidden => {
                format!("The agent changed {path}, which the ledger may not read.")
            }
        }))
    }

    pub(super) fn note(
        &self,
        path: Vec<u8>,
        before: Option<Version>,
        after: Option<Version>,
    ) -> Result<(), Unavailable> {
        let Some(changes) = &self.changes else {
            return Ok(());
        };
        if before.is_some_and(|version| version.content.offset.is_none()) {
            return Err(Unavailable::past_limit(format!(
                "The agent changed {}, of which the ledger has no earlier copy: its {} for copies were used up.",
                Shown(&path),
                mebibytes(self.limits.copied_bytes)
            )));
        }
        if after.is_some_and(|version| version.content.offset.is_none()) {
            return Err(self.limits.report_too_large());
        }
        let change = Change {
            path,
            before,
            after,
        };
        changes.lock().expect("a push does not panic").push(change);
        Ok(())
    }
}
