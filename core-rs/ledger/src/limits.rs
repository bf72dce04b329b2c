//! How much the ledger takes on, and what it says when that is not enough.

use std::fmt::{self, Display};

const MIB: u64 = 1 << 20;

pub struct Limits {
    /// Files and folders in the work directory.
    pub entries: usize,
    /// Folders within folders.
    pub depth: usize,
    /// A larger file is watched by its times alone.
    pub file_bytes: u64,
    /// What one snapshot reads.
    pub read_bytes: u64,
    /// Copies of files as the agent found them. Files over 1 MiB get only the first half of this.
    pub copied_bytes: u64,
    /// Changed files, summed over the turns.
    pub changes: usize,
    /// Their paths, as they are written in a report.
    pub path_bytes: u64,
    /// The content of all changed files, and the patch.
    pub report_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            entries: 500_000,
            depth: 128,
            file_bytes: 64 * MIB,
            read_bytes: 4096 * MIB,
            copied_bytes: 1024 * MIB,
            changes: 50_000,
            path_bytes: 6 * MIB,
            report_bytes: 256 * MIB,
        }
    }
}

impl Limits {
    /// How full the copies may get by taking a file of this size that the agent did not write.
    pub(crate) fn ceiling_for(&self, size: u64) -> u64 {
        self.copied_bytes / if size > MIB { 2 } else { 1 }
    }

    pub(crate) fn report_too_large(&self) -> Unavailable {
        Unavailable::past_limit(format!(
            "The files that the agent changed, with their patch, come to more than {}.",
            mebibytes(self.report_bytes)
        ))
    }
}

pub(crate) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(MIB))
}

/// Why the ledger is not whole, in sentences for the user.
#[derive(Clone, Debug)]
pub struct Unavailable(pub String);

impl Unavailable {
    pub(crate) fn past_limit(what: impl Display) -> Self {
        Self(format!(
            "{what} Leave out what does not matter with `exclude` under [ledger] in proveout.toml."
        ))
    }

    pub(crate) fn unreadable(path: &[u8], error: impl Display) -> Self {
        Self::past_limit(format!("The ledger cannot read {}: {error}.", Shown(path)))
    }

    pub(crate) fn cannot_copy(error: impl Display) -> Self {
        Self(format!(
            "The ledger cannot keep its copies in the sandbox's temporary folder: {error}. Give the sandbox more space."
        ))
    }
}

/// A path in a message: quoted, with no control characters.
pub(crate) struct Shown<'a>(pub &'a [u8]);

impl Display for Shown<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            [] => write!(formatter, "the work directory"),
            path => write!(formatter, "{:?}", String::from_utf8_lossy(path)),
        }
    }
}
