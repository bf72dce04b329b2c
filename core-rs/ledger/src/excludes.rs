//! What the ledger leaves out.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use glob::{MatchOptions, Pattern};

const USUAL_NAMES: &[&str] = &[
    ".git",
    ".hg",
    ".svn",
    "node_modules",
    ".venv",
    "__pycache__",
    ".cache",
    ".gradle",
    ".hypothesis",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".nox",
    ".npm",
    ".parcel-cache",
    ".pnpm-store",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".turbo",
];

/// A folder that holds one of these is a virtual environment or a cache, whatever its name.
const MARKERS: &[&str] = &["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];

const MOST_BYTES_OF_PATHS: usize = 256 << 10;

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub struct Excludes {
    usual: bool,
    names: Vec<Pattern>,
    paths: Vec<Pattern>,
    /// The paths that were left out, and their bytes together.
    met: Mutex<(BTreeSet<Vec<u8>>, usize)>,
    has_forgotten: AtomicBool,
}

impl Excludes {
    /// A glob matches a name at any depth or, with a "/" before its end, a path from the work directory.
    /// The error is a message for the user.
    pub fn new(globs: &[String], usual: bool) -> Result<Self, String> {
        let (mut names, mut paths) = (Vec::new(), Vec::new());
        for glob in globs {
            let text = glob.trim_end_matches('/');
            let pattern = Pattern::new(text.trim_start_matches("./").trim_start_matches('/'))
                .map_err(|error| {
                    format!("The ledger's exclude {glob:?} is no glob: {}.", error.msg)
                })?;
            if text.contains('/') {
                &mut paths
            } else {
                &mut names
            }
            .push(pattern);
        }
        Ok(Self {
            usual,
            names,
            paths,
            met: Mutex::default(),
            has_forgotten: AtomicBool::new(false),
        })
    }

    /// Remembers a path that was left out, so that no check takes it for unchanged.
    pub(crate) fn note(&self, path: Vec<u8>) {
        if let Ok(mut met) = self.met.lock() {
            let bytes = met.1 + path.len();
            if bytes > MOST_BYTES_OF_PATHS {
                self.has_forgotten.fetch_or(!met.0.contains(&path), Relaxed);
            } else if met.0.insert(path) {
                met.1 = bytes;
            }
        }
    }

    /// Whether more was left out than is remembered.
    pub(crate) fn has_forgotten(&self) -> bool {
        self.has_forgotten.load(Relaxed)
    }

    pub(crate) fn noted(&self) -> Vec<Vec<u8>> {
        let paths = self.met.lock().map(|met| met.0.iter().cloned().collect());
        paths.unwrap_or_default()
    }

    pub(crate) fn leaves_out(&self, folder: &[u8], name: &[u8]) -> bool {
        let any = |patterns: &[Pattern], text: &[u8]| {
            let matches =
                |pattern: &Pattern| pattern.matches_with(&String::from_utf8_lossy(text), OPTIONS);
            patterns.iter().any(matches)
        };
        (self.usual && USUAL_NAMES.iter().any(|usual| usual.as_bytes() == name))
            || any(&self.names, name)
            || (!self.paths.is_empty() && any(&self.paths, &crate::tree::join(folder, name)))
    }

    pub(crate) fn is_marker(&self, name: &[u8]) -> bool {
        self.usual && MARKERS.iter().any(|marker| marker.as_bytes() == name)
    }
}
