//! Serves Snapshot and Diff. The ledger reads with the guest's own rights, which may be more than the user's.

mod unrecorded;

use std::sync::Mutex;

use prost::Message;
use proveout_ledger::{Blob, Change, Excludes, Ledger, Limits, Report, Unavailable};

pub use self::unrecorded::note_activity;
use self::unrecorded::{Findings, Observer};
use crate::call::Call;
use crate::dispatch::DONE;
use crate::failure::{Failure, Outcome};
use crate::lock;
use crate::proto::diff_part::Part;
use crate::proto::guest_frame::Body;
use crate::proto::{
    BlobPiece, ChangeKind, Diff, DiffPart, FileChange, FolderChanges, Snapshot, TurnChanges,
};
use crate::sandbox::Sandbox;

const PIECE: u64 = 256 << 10;
const PART_BYTES: usize = 1 << 20;

static LEDGER: Mutex<Option<(Ledger, Observer)>> = Mutex::new(None);

/// Left out where the work directory is the root: the kernel's, and proveout's own.
const NOT_WORK: [&str; 5] = ["/proc", "/sys", "/dev", "/.mounts", "/.proveout"];

pub fn snapshot(sandbox: &Sandbox, mut request: Snapshot) -> Outcome<Body> {
    let mut slot = lock(&LEDGER);
    let is_baseline = slot.is_none();
    let (ledger, observer) = match &mut *slot {
        Some(both) => both,
        None => {
            if sandbox.workdir.parent().is_none() {
                request.exclude.extend(NOT_WORK.map(String::from));
            }
            let excludes = Excludes::new(&request.exclude, !request.no_default_excludes)
                .map_err(Failure::bad_request)?;
            let ledger = Ledger::new(sandbox.workdir.clone(), excludes, Limits::default());
            slot.insert((ledger, Observer::new(sandbox)))
        }
    };
    ledger.snapshot(request.turn);
    if !is_baseline {
        observer.look(ledger, request.turn);
    }
    Ok(DONE)
}

pub fn diff(call: &Call) -> Outcome<Body> {
    let (report, unrecorded) = lock(&LEDGER)
        .as_mut()
        .map(|(ledger, observer)| (ledger.report(), (ledger.left_out(), observer.findings())))
        .unzip();
    let no_baseline = || Err(Unavailable("The ledger has no baseline.".into()));
    match report.unwrap_or_else(no_baseline) {
        Ok(report) => {
            let (left_out, findings) = unrecorded.unwrap_or_default();
            send_changes(call, &report, &left_out, findings);
            for blob in &report.blobs {
                if !send_blob(call, &report, blob)? {
                    break;
                }
            }
        }
        Err(Unavailable(unavailable)) => send_diff(
            call,
            Diff {
                unavailable,
                ..Diff::default()
            },
        ),
    }
    Ok(DONE)
}

fn send_diff(call: &Call, diff: Diff) {
    let part = Some(Part::Diff(diff));
    call.send(Body::DiffPart(DiffPart { part }), 0);
}

fn send_changes(call: &Call, report: &Report, left_out: &[Vec<u8>], mut findings: Findings) {
    let mut diff = Diff {
        left_out: left_out.iter().map(|path| as_text(path)).collect(),
        patch_sha256: report
            .patch
            .map(|patch| hex::encode(patch.sha256))
            .unwrap_or_default(),
        ..Diff::default()
    };
    let mut bytes = 0;
    let mut send_if_full = |diff: &mut Diff, added: usize| {
        bytes += added;
        if bytes >= PART_BYTES {
            send_diff(call, std::mem::take(diff));
            bytes = 0;
        }
    };
    for (files, added) in batches(&report.files) {
        diff.files.extend(files);
        send_if_full(&mut diff, added);
    }
    for turn in &report.turns {
        let mut folders = Some(FolderChanges {
            left_empty: turn.folders.left_empty.iter().cloned().collect(),
            removed: turn.folders.removed.iter().cloned().collect(),
            is_partial: turn.folders.is_partial,
        });
        for (files, added) in batches(&turn.files) {
            let added = added + folders.as_ref().map_or(0, FolderChanges::encoded_len);
            let found = findings.remove(&turn.index).unwrap_or_default();
            let added = added + found.encoded_len();
            diff.turns.push(TurnChanges {
                turn: turn.index,
                files,
                tree_before: hex::encode(turn.tree_before),
                folders: folders.take(),
                ..found
            });
            send_if_full(&mut diff, added + 80);
        }
    }
    send_diff(call, diff);
}

/// At least one batch, each with its size on the wire.
fn batches(changes: &[Change]) -> Vec<(Vec<FileChange>, usize)> {
    let mut batches = Vec::new();
    let (mut files, mut bytes) = (Vec::new(), 0);
    for file in changes.iter().map(describe) {
        if bytes >= PART_BYTES {
            batches.push((std::mem::take(&mut files), std::mem::take(&mut bytes)));
        }
        bytes += file.encoded_len();
        files.push(file);
    }
    batches.push((files, bytes));
    batches
}

fn as_text(path: &[u8]) -> String {
    let mut text = String::new();
    for chunk in path.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

fn describe(change: &Change) -> FileChange {
    let mut file = FileChange {
        path: as_text(&change.path),
        ..FileChange::default()
    };
    if file.path.as_bytes() != change.path {
        file.raw_path = change.path.clone();
    }
    file.set_change(match (change.before, change.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Deleted,
        _ => ChangeKind::Modified,
    });
    if let Some(after) = change.after {
        file.mode = after.mode;
        file.sha256 = hex::encode(after.content.sha256);
        file.size = after.content.size;
    }
    file
}

/// An empty blob is one empty piece. Returns false if the call was cancelled.
fn send_blob(call: &Call, report: &Report, blob: &Blob) -> Outcome<bool> {
    for start in (0..blob.size.max(1)).step_by(PIECE as usize) {
        if call.is_cancelled() || !call.wait_for_credit() {
            return Ok(false);
        }
        let data = report.copies.read(blob, start, PIECE);
        let data = data.map_err(|Unavailable(reason)| Failure::new("io-error", reason))?;
        let (sha256, bytes) = (hex::encode(blob.sha256), data.len());
        let part = Some(Part::Blob(BlobPiece { sha256, data }));
        call.send(Body::DiffPart(DiffPart { part }), bytes);
    }
    Ok(true)
}
