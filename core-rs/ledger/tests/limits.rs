//! The limits that are too large to reach through the guest, made small.

use std::fs;
use std::path::Path;

use proveout_ledger::{Excludes, Ledger, Limits};

fn write(root: &Path, names: &[&str], size: usize) {
    for name in names {
        fs::write(root.join(name), name.repeat(size)).unwrap();
    }
}

/// How many files the report has, or why there is none.
fn outcome(adjust: fn(&mut Limits), given: &[&str], written: &[&str]) -> Result<usize, String> {
    let root = tempfile::tempdir().unwrap();
    let mut limits = Limits::default();
    adjust(&mut limits);
    let mut ledger = Ledger::new(
        root.path().into(),
        Excludes::new(&[], true).unwrap(),
        limits,
    );
    write(root.path(), given, 100);
    ledger.snapshot(None);
    write(root.path(), written, 101);
    ledger.snapshot(Some(0));
    ledger
        .report()
        .map(|report| report.files.len())
        .map_err(|reason| reason.0)
}

#[track_caller]
fn holds_two_new_files_but_not_three(adjust: fn(&mut Limits), reason: &str) {
    assert_eq!(outcome(adjust, &[], &["a", "b"]), Ok(2));
    let refusal = outcome(adjust, &[], &["a", "b", "c"]).unwrap_err();
    assert!(
        refusal.contains(reason) && refusal.contains("proveout.toml"),
        "{refusal}"
    );
}

#[test]
fn each_limit_is_named_when_it_is_passed() {
    holds_two_new_files_but_not_three(|limits| limits.entries = 2, "more than 2 files and folders");
    holds_two_new_files_but_not_three(|limits| limits.changes = 2, "changed more than 2 files");
    holds_two_new_files_but_not_three(|limits| limits.path_bytes = 2, "paths of the files");
    holds_two_new_files_but_not_three(|limits| limits.read_bytes = 202, "files to read");
}

#[test]
fn the_patch_counts_towards_the_report() {
    holds_two_new_files_but_not_three(|limits| limits.report_bytes = 1000, "with their patch");
}

#[test]
fn a_file_with_no_copy_matters_only_if_the_agent_changes_it() {
    let room_for_one = |limits: &mut Limits| limits.copied_bytes = 150;
    assert_eq!(outcome(room_for_one, &["a", "b"], &["a", "c"]), Ok(2));
    let refusal = outcome(room_for_one, &["a", "b"], &["b"]).unwrap_err();
    assert!(
        refusal.contains("\"b\", of which the ledger has no earlier copy"),
        "{refusal}"
    );
}
