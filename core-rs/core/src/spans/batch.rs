//! The spans of one `ExportTraceServiceRequest`, checked and indexed but not copied.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;

use super::attributes::{ATTRIBUTES, key_value};
use super::kind::{Kind, Signs};
use super::wire::{Field, Fields};
use super::{Error, MAX_SPANS};

/// As in W3C trace context, an id of all zeros is no id.
pub type TraceId = [u8; 16];
pub(super) type SpanId = [u8; 8];

/// What selection needs of a span, and where in its batch the rest is.
pub(super) struct Record {
    pub trace: TraceId,
    pub id: SpanId,
    pub parent: SpanId,
    pub start: u64,
    pub end: u64,
    pub failed: bool,
    pub conventional_kind: Kind,
    message: Range<u32>,
    /// Within the message.
    name: Range<u32>,
}

#[derive(Default)]
pub struct Batch {
    pub(super) data: Bytes,
    pub(super) records: Vec<Record>,
}

impl Batch {
    /// Resources, scopes, events and links are skipped unread.
    pub(super) fn read(data: Bytes) -> Result<Self, Error> {
        let mut records = Vec::new();
        let mut request = Fields(&data);
        while let Some(resource_spans) = request.next_of(1)? {
            let mut resource_spans = Fields(resource_spans);
            while let Some(scope_spans) = resource_spans.next_of(2)? {
                let mut scope_spans = Fields(scope_spans);
                while let Some(span) = scope_spans.next_of(2)? {
                    if records.len() == MAX_SPANS {
                        return Err(Error::TooManySpans);
                    }
                    records.push(Record::read(span, range_in(&data, span))?);
                }
            }
        }
        Ok(Self { data, records })
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// One batch for each trace whose id starts with `prefix`, and one, under `None`, for all the rest.
    pub fn split(self, prefix: &[u8]) -> Vec<(Option<TraceId>, Self)> {
        let owner = |record: &Record| record.trace.starts_with(prefix).then_some(record.trace);
        let Self { data, records } = self;
        let mut groups: HashMap<Option<TraceId>, Vec<Record>> = HashMap::default();
        match records.first().map(owner) {
            Some(first) if records.iter().all(|record| owner(record) == first) => {
                groups.insert(first, records);
            }
            _ => {
                for record in records {
                    groups.entry(owner(&record)).or_default().push(record);
                }
            }
        }
        let batches = groups.into_iter().map(|(trace, records)| {
            let data = data.clone();
            (trace, Self { data, records }.compacted())
        });
        batches.collect()
    }

    /// Copies the spans out, if they would otherwise keep a much larger payload alive.
    pub(super) fn compacted(mut self) -> Self {
        self.records.shrink_to_fit();
        let needed: usize = self.records.iter().map(|span| span.message.len()).sum();
        if needed < self.data.len() / 2 {
            let mut data = Vec::with_capacity(needed);
            for record in &mut self.records {
                let start = data.len() as u32;
                data.extend_from_slice(record.message(&self.data));
                record.message = start..data.len() as u32;
            }
            self.data = data.into();
        }
        self
    }
}

impl Record {
    fn read(span: &[u8], message: Range<u32>) -> Result<Self, Error> {
        let mut record = Self {
            trace: TraceId::default(),
            id: SpanId::default(),
            parent: SpanId::default(),
            start: 0,
            end: 0,
            failed: false,
            conventional_kind: Kind::Other,
            message,
            name: 0..0,
        };
        let mut signs = Signs::default();
        let mut fields = Fields(span);
        while let Some(field) = fields.next()? {
            match field {
                (ATTRIBUTES, Field::Bytes(attribute)) => {
                    let (key, value) = key_value(attribute)?;
                    value.validate(0)?;
                    signs.note(key, value);
                }
                (1, Field::Bytes(bytes)) => record.trace = id(bytes, "trace")?,
                (2, Field::Bytes(bytes)) => record.id = id(bytes, "span")?,
                (4, Field::Bytes(bytes)) => record.parent = id(bytes, "parent span")?,
                (5, Field::Bytes(name)) => record.name = range_in(span, name),
                (7, Field::Fixed64(time)) => record.start = time,
                (8, Field::Fixed64(time)) => record.end = time,
                (15, Field::Bytes(status)) => record.failed = is_error(status)?,
                _ => {}
            }
        }
        record.conventional_kind = signs.kind();
        Ok(record)
    }

    pub fn message<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        &data[self.message.start as usize..self.message.end as usize]
    }

    pub fn name<'a>(&self, data: &'a [u8]) -> &'a [u8] {
        &self.message(data)[self.name.start as usize..self.name.end as usize]
    }
}

fn id<const N: usize>(bytes: &[u8], of: &str) -> Result<[u8; N], Error> {
    match bytes.len() {
        0 => Ok([0; N]),
        length => bytes.try_into().map_err(|_| {
            Error::malformed(format_args!("a {of} id has {length} bytes instead of {N}"))
        }),
    }
}

fn is_error(status: &[u8]) -> Result<bool, Error> {
    const STATUS_CODE_ERROR: u64 = 2;
    let mut failed = false;
    let mut fields = Fields(status);
    while let Some(field) = fields.next()? {
        if let (3, Field::Varint(code)) = field {
            failed = code == STATUS_CODE_ERROR;
        }
    }
    Ok(failed)
}

/// Where `part`, a slice of `whole`, lies in it.
fn range_in(whole: &[u8], part: &[u8]) -> Range<u32> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start as u32..(start + part.len()) as u32
}
