//! OpenTelemetry spans: from an OTLP payload to the few that are worth keeping.
//!
//! A span stays in its protobuf encoding until it has been selected. JSON is first turned into that
//! encoding, so there is one decoder.

mod attributes;
mod batch;
mod json;
mod kind;
mod payload;
mod pool;
mod selection;
mod wire;

pub use batch::{Batch, TraceId};
pub use kind::{Kind, Mapping};
pub use payload::{Compression, Format, decode};
pub use pool::{Pool, Span};

/// The most bytes in one payload, before and after decompression.
pub const MAX_PAYLOAD: usize = 64 * 1024 * 1024;

/// The most spans in one payload.
pub const MAX_SPANS: usize = 500_000;

/// How many arrays and maps may enclose a part of an attribute's value.
pub const MAX_NESTING: usize = 24;

/// Why a payload was refused.
#[derive(Debug, PartialEq)]
pub enum Error {
    Malformed(Box<str>),
    TooLarge,
    TooManySpans,
}

impl Error {
    #[cold]
    fn malformed(reason: impl ToString) -> Self {
        Self::Malformed(reason.to_string().into())
    }
}
