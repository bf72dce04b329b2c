//! All the spans that one attempt has received.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::RandomState;

use super::attributes;
use super::batch::{Batch, Record, SpanId};
use super::kind::{Kind, Mapping};
use super::selection::{self, Candidate};

/// A selected span. Ids are lower-case hex, or empty.
#[derive(Debug, PartialEq)]
pub struct Span {
    pub trace_id: String,
    pub span_id: String,
    pub parent_id: String,
    pub name: String,
    pub kind: Kind,
    pub start_unix_nano: u64,
    pub end_unix_nano: u64,
    pub attributes_json: String,
    pub failed: bool,
    /// Empty unless it is a tool span.
    pub call_id: String,
}

/// A span's id, and a hash of what else makes it the span that it is.
type Identity = (SpanId, u64);

pub struct Pool {
    batches: Vec<Batch>,
    seen: HashSet<Identity>,
    hasher: RandomState,
    room: usize,
}

impl Pool {
    /// A pool that holds about `room` bytes at most.
    pub fn new(room: usize) -> Self {
        Self {
            batches: Vec::new(),
            seen: HashSet::default(),
            hasher: RandomState::default(),
            room,
        }
    }

    /// Takes the spans that are new: an exporter that missed the answer sends a batch again.
    /// Returns false, having taken nothing, if they do not fit.
    #[must_use]
    pub fn add(&mut self, mut batch: Batch) -> bool {
        let mut fresh = HashSet::with_capacity_and_hasher(batch.len(), Default::default());
        batch.records.retain(|span| {
            let rest = (span.trace, span.start, span.end, span.name(&batch.data));
            let identity = (span.id, self.hasher.hash_one(rest));
            span.id == SpanId::default() || !self.seen.contains(&identity) && fresh.insert(identity)
        });
        if batch.is_empty() {
            return true;
        }
        let batch = batch.compacted();
        let per_span = size_of::<Record>() + 2 * size_of::<Identity>();
        let size = size_of::<Batch>() + batch.data.len() + batch.len() * per_span;
        let Some(room) = self.room.checked_sub(size) else {
            return false;
        };
        self.room = room;
        self.batches.push(batch);
        if self.seen.is_empty() {
            self.seen = fresh;
        } else {
            self.seen.extend(fresh);
        }
        true
    }

    /// How many distinct spans it has taken.
    pub fn received(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    /// The spans worth keeping, in start order, each under its nearest kept ancestor.
    pub fn select(&self, mapping: &Mapping) -> Vec<Span> {
        let mut spans = Vec::with_capacity(self.received());
        for Batch { data, records } in &self.batches {
            spans.extend(records.iter().map(|record| {
                let (message, name) = (record.message(data), record.name(data));
                let kind = mapping.kind(message, name, record.conventional_kind);
                Candidate { record, data, kind }
            }));
        }
        let kept = selection::choose(&spans);
        let parents = selection::parents(&spans, &kept);
        let selected = kept.into_iter().zip(parents).map(|(at, parent)| {
            let Candidate { record, data, kind } = spans[at];
            Span {
                trace_id: id_text(&record.trace),
                span_id: id_text(&record.id),
                parent_id: id_text(&parent),
                name: String::from_utf8_lossy(record.name(data)).into_owned(),
                kind,
                start_unix_nano: record.start,
                end_unix_nano: record.end,
                attributes_json: attributes::to_json(record.message(data)),
                failed: record.failed,
                call_id: match kind {
                    Kind::Tool => mapping.call_id(record.message(data)),
                    _ => String::new(),
                },
            }
        });
        selected.collect()
    }
}

fn id_text(id: &[u8]) -> String {
    if id.iter().all(|&byte| byte == 0) {
        String::new()
    } else {
        hex::encode(id)
    }
}
