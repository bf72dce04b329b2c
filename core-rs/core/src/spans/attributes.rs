//! A span's attributes: OTLP's `KeyValue` and `AnyValue`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::MAX_NESTING;
use super::wire::{Broken, Field, Fields};
use crate::json_text::write_string;

/// The number of `Span.attributes`.
pub const ATTRIBUTES: u64 = 9;

/// The number of `values` in both `ArrayValue` and `KeyValueList`.
const VALUES: u64 = 1;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Empty,
    Text(&'a [u8]),
    Bool(bool),
    Integer(i64),
    Double(f64),
    Array(&'a [u8]),
    Map(&'a [u8]),
    Bytes(&'a [u8]),
}

#[inline(always)]
pub fn key_value(message: &[u8]) -> Result<(&[u8], Value<'_>), Broken> {
    let (mut key, mut value) = (&[][..], Value::Empty);
    let mut fields = Fields(message);
    while let Some(field) = fields.next()? {
        match field {
            (1, Field::Bytes(bytes)) => key = bytes,
            (2, Field::Bytes(bytes)) => value = Value::read(bytes)?,
            _ => {}
        }
    }
    Ok((key, value))
}

impl<'a> Value<'a> {
    #[inline(always)]
    fn read(message: &'a [u8]) -> Result<Self, Broken> {
        let mut value = Self::Empty;
        let mut fields = Fields(message);
        while let Some(field) = fields.next()? {
            value = match field {
                (1, Field::Bytes(text)) => Self::Text(text),
                (2, Field::Varint(truth)) => Self::Bool(truth != 0),
                (3, Field::Varint(number)) => Self::Integer(number as i64),
                (4, Field::Fixed64(bits)) => Self::Double(f64::from_bits(bits)),
                (5, Field::Bytes(items)) => Self::Array(items),
                (6, Field::Bytes(members)) => Self::Map(members),
                (7, Field::Bytes(bytes)) => Self::Bytes(bytes),
                _ => value,
            };
        }
        Ok(value)
    }

    /// Reads all that the value holds, so that nothing can fail when it is read again.
    #[inline(always)]
    pub fn validate(self, depth: usize) -> Result<(), Broken> {
        match self {
            Self::Array(items) => validate_all(items, depth, Value::read),
            Self::Map(members) => validate_all(members, depth, |member| Ok(key_value(member)?.1)),
            _ => Ok(()),
        }
    }

    fn write_json(self, out: &mut Vec<u8>) {
        match self {
            Self::Empty => out.extend_from_slice(b"null"),
            Self::Text(text) => write_text(out, text),
            Self::Bool(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
            Self::Integer(number) => out.extend(itoa::Buffer::new().format(number).bytes()),
            Self::Double(number) => match serde_json::Number::from_f64(number) {
                Some(finite) => out.extend(finite.to_string().bytes()),
                None => write_string(out, ryu_js::Buffer::new().format(number).as_bytes()),
            },
            Self::Bytes(bytes) => write_string(out, BASE64_STANDARD.encode(bytes).as_bytes()),
            Self::Map(members) => write_object(out, members, VALUES),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in each(items, VALUES).flat_map(Value::read).enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write_json(out);
                }
                out.push(b']');
            }
        }
    }
}

fn validate_all<'a>(
    list: &'a [u8],
    depth: usize,
    read: fn(&'a [u8]) -> Result<Value<'a>, Broken>,
) -> Result<(), Broken> {
    if depth == MAX_NESTING {
        return Err(Broken::TooDeep);
    }
    let mut fields = Fields(list);
    while let Some(item) = fields.next_of(VALUES)? {
        read(item)?.validate(depth + 1)?;
    }
    Ok(())
}

/// The fields with this number in a message that has been validated.
fn each(message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    let mut fields = Fields(message);
    std::iter::from_fn(move || fields.next_of(number).ok().flatten())
}

pub fn find<'a>(span: &'a [u8], wanted: &str) -> Option<Value<'a>> {
    let all = each(span, ATTRIBUTES).flat_map(key_value);
    let named = all.filter(|(key, _)| *key == wanted.as_bytes());
    named.last().map(|(_, value)| value)
}

/// A JSON object. Bytes become base64, and NaN and the infinities become strings, as in OTLP's JSON.
pub fn to_json(span: &[u8]) -> String {
    let mut out = Vec::with_capacity(span.len());
    write_object(&mut out, span, ATTRIBUTES);
    String::from_utf8(out).expect("only whole characters were written")
}

fn write_object(out: &mut Vec<u8>, message: &[u8], number: u64) {
    out.push(b'{');
    for (index, (key, value)) in each(message, number).flat_map(key_value).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(out, key);
        out.push(b':');
        value.write_json(out);
    }
    out.push(b'}');
}

/// An SDK that shortens a value may cut a character in two. That is no reason to lose the span.
fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    write_string(out, String::from_utf8_lossy(text).as_bytes());
}
