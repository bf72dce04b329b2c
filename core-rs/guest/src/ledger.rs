//! Serves Snapshot and Diff.

use crate::call::Call;
use crate::dispatch::DONE;
use crate::failure::Outcome;
use crate::proto::{Diff, DiffPart, Snapshot, diff_part::Part, guest_frame::Body};
use crate::sandbox::Sandbox;

pub fn snapshot(_: &Sandbox, _: Snapshot) -> Outcome<Body> {
    Ok(DONE)
}

pub fn diff(call: &Call) -> Outcome<Body> {
    let unavailable = "This guest has no ledger.".into();
    let part = Some(Part::Diff(Diff {
        unavailable,
        ..Diff::default()
    }));
    call.send(Body::DiffPart(DiffPart { part }), 0);
    Ok(DONE)
}
