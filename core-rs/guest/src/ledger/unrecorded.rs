//! Notes for each turn whether it changed anything that the ledger does not record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use proveout_ledger::{self as ledger, Ledger, Reach, Watch};

use super::as_text;
use crate::exec::processes;
use crate::proto::unrecorded::Change;
use crate::proto::{FileTime, TurnChanges, Unrecorded};
use crate::sandbox::Sandbox;

/// By turn, with only `unrecorded`, `unrecorded_before` and `times`.
pub type Findings = BTreeMap<u32, TurnChanges>;

static WAS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// A command starts, or a file is written. Without either, there is nothing to look for.
pub fn note_activity() {
    WAS_ACTIVE.store(true, SeqCst);
}

pub struct Observer {
    /// It begins with the snapshot that opens the first turn.
    watch: Watch,
    is_watching: bool,
    had_process: bool,
    strays: BTreeSet<i32>,
    has_own_mounts: bool,
    shared_memory: BTreeSet<String>,
    since_last_turn: Unrecorded,
    findings: Findings,
}

impl Observer {
    pub fn new(sandbox: &Sandbox) -> Self {
        let reach = match sandbox.own_folders.as_slice() {
            [] if sandbox.has_own_mounts => Reach::Mounts,
            [] => Reach::Unknown,
            folders => Reach::Folders(folders.iter().map(PathBuf::from).collect()),
        };
        let env = sandbox.environment(&sandbox.user, &HashMap::new());
        let named = ["HOME", "TMPDIR"].map(|name| env.get(OsStr::new(name)));
        let mut scratch: Vec<_> = named.into_iter().flatten().map(PathBuf::from).collect();
        if matches!(reach, Reach::Mounts) {
            scratch.extend(["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue"].map(PathBuf::from));
        }
        Self {
            watch: Watch::new(reach, scratch),
            is_watching: false,
            had_process: false,
            strays: BTreeSet::new(),
            has_own_mounts: sandbox.has_own_mounts,
            shared_memory: BTreeSet::new(),
            since_last_turn: Unrecorded::default(),
            findings: Findings::new(),
        }
    }

    /// After each snapshot but the baseline, with the turn that it credited.
    pub fn look(&mut self, ledger: &Ledger, turn: Option<u32>) {
        let was_active = WAS_ACTIVE.swap(false, SeqCst);
        let strays = processes::strays();
        let has_strays = self.is_watching && was_active && !strays.is_subset(&self.strays);
        let has_process = processes::children().reap() || has_strays;
        let shared_memory = shared_memory(self.has_own_mounts);
        let times = self.watch.times(ledger);
        let change = if !self.is_watching {
            turn.map(|_| Change::Unknown(true))
        } else if has_process || self.had_process {
            Some(Change::Process(true))
        } else if times.is_none() {
            Some(Change::Unknown(true))
        } else if was_active {
            let shared = shared_memory.difference(&self.shared_memory).next();
            let found = self.watch.find(ledger).map(describe);
            found.or(shared.cloned().map(Change::Path))
        } else {
            None
        };
        let found = match turn {
            Some(turn) => {
                let before = std::mem::take(&mut self.since_last_turn);
                let found = self.findings.entry(turn).or_default();
                found.unrecorded_before.get_or_insert(before);
                found
                    .times
                    .extend(times.into_iter().flatten().map(|time| FileTime {
                        path: as_text(&time.path),
                        unix_nano: time.modified,
                        is_fixed: time.is_fixed,
                    }));
                // A turn can have several snapshots, of which the last counts.
                found.times.reverse();
                found.times.sort_by(|a, b| a.path.cmp(&b.path));
                found.times.dedup_by(|a, b| a.path == b.path);
                found.unrecorded.get_or_insert_default()
            }
            None => &mut self.since_last_turn,
        };
        found.change = found.change.take().or(change);
        (self.is_watching, self.had_process, self.strays) = (true, has_process, strays);
        self.shared_memory = shared_memory;
        self.watch.begin(ledger, turn.is_none());
    }

    pub fn findings(&self) -> Findings {
        self.findings.clone()
    }
}

/// What a walk does not find: its own System V objects, or what is in the host's /dev/shm.
fn shared_memory(has_own_mounts: bool) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for table in [
        "/proc/sysvipc/msg",
        "/proc/sysvipc/sem",
        "/proc/sysvipc/shm",
    ] {
        if has_own_mounts
            && std::fs::read_to_string(table).is_ok_and(|rows| rows.lines().count() > 1)
        {
            found.insert(table.into());
        }
    }
    #[cfg(target_os = "linux")]
    found.extend(crate::confinement::unlisted_files());
    found
}

fn describe(found: ledger::Unrecorded) -> Change {
    match found {
        ledger::Unrecorded::Path(path) => Change::Path(as_text(path.as_os_str().as_bytes())),
        ledger::Unrecorded::HoldsOwnPath(path) => {
            Change::HoldsOwnPath(as_text(path.as_os_str().as_bytes()))
        }
        ledger::Unrecorded::Attributes => Change::Attributes(true),
        ledger::Unrecorded::Unknown => Change::Unknown(true),
    }
}
