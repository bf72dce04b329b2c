//! Turns OTLP's JSON into its protobuf as it is parsed, so that no tree is ever built.

use std::fmt;

use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use base64::prelude::Engine;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Error;
use super::wire::Encoder;

#[derive(Clone, Copy, PartialEq)]
enum Message {
    Request,
    ResourceSpans,
    ScopeSpans,
    Span,
    Status,
    KeyValue,
    AnyValue,
    ArrayValue,
    KeyValueList,
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    One(Message),
    Many(Message),
    Text,
    Bytes,
    Id,
    Time,
    Integer,
    Double,
    Bool,
    StatusCode,
}

/// The number and type of each field that is read. As OTLP asks, any other is ignored.
fn schema(message: Message, name: &[u8]) -> Option<(u8, Type)> {
    use Message::*;
    use Type::*;
    Some(match (message, name) {
        (Request, b"resourceSpans" | b"resource_spans") => (1, Many(ResourceSpans)),
        (ResourceSpans, b"scopeSpans" | b"scope_spans") => (2, Many(ScopeSpans)),
        (ScopeSpans, b"spans") => (2, Many(Span)),
        (Span, b"traceId" | b"trace_id") => (1, Id),
        (Span, b"spanId" | b"span_id") => (2, Id),
        (Span, b"parentSpanId" | b"parent_span_id") => (4, Id),
        (Span, b"name") => (5, Text),
        (Span, b"startTimeUnixNano" | b"start_time_unix_nano") => (7, Time),
        (Span, b"endTimeUnixNano" | b"end_time_unix_nano") => (8, Time),
        (Span, b"attributes") => (9, Many(KeyValue)),
        (Span, b"status") => (15, One(Status)),
        (Status, b"code") => (3, StatusCode),
        (KeyValue, b"key") => (1, Text),
        (KeyValue, b"value") => (2, One(AnyValue)),
        (AnyValue, b"stringValue" | b"string_value") => (1, Text),
        (AnyValue, b"boolValue" | b"bool_value") => (2, Bool),
        (AnyValue, b"intValue" | b"int_value") => (3, Integer),
        (AnyValue, b"doubleValue" | b"double_value") => (4, Double),
        (AnyValue, b"arrayValue" | b"array_value") => (5, One(ArrayValue)),
        (AnyValue, b"kvlistValue" | b"kvlist_value") => (6, One(KeyValueList)),
        (AnyValue, b"bytesValue" | b"bytes_value") => (7, Bytes),
        (ArrayValue, b"values") => (1, Many(AnyValue)),
        (KeyValueList, b"values") => (1, Many(KeyValue)),
        _ => return None,
    })
}

/// The result is at most about twice as long. serde_json refuses to nest deeper than 128 levels.
pub fn to_protobuf(text: &[u8]) -> Result<Vec<u8>, Error> {
    let mut out = Encoder(Vec::with_capacity(text.len() / 2));
    let mut parser = serde_json::Deserializer::from_slice(text);
    let request = Object(Message::Request, &mut out);
    let parsed = parser.deserialize_any(request).and_then(|()| parser.end());
    parsed.map_err(Error::malformed)?;
    Ok(out.0)
}

/// An error never quotes the payload, which may be huge or hold a secret.
fn unexpected<E: de::Error>(expected: &dyn de::Expected) -> E {
    E::custom(format_args!("expected {expected}"))
}

struct Object<'a>(Message, &'a mut Encoder);

impl<'de> Visitor<'de> for Object<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self(message, out) = self;
        while let Some(known) = map.next_key_seed(Name(message))? {
            match known {
                Some((number, of)) => map.next_value_seed(Field { number, of, out })?,
                None => map.next_value().map(|IgnoredAny| ())?,
            }
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        Err(unexpected(&self))
    }
}

struct Name(Message);

impl<'de> DeserializeSeed<'de> for Name {
    type Value = Option<(u8, Type)>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_bytes(self)
    }
}

impl Visitor<'_> for Name {
    type Value = Option<(u8, Type)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a field's name")
    }

    fn visit_bytes<E>(self, name: &[u8]) -> Result<Self::Value, E> {
        Ok(schema(self.0, name))
    }
}

struct Field<'a> {
    number: u8,
    of: Type,
    out: &'a mut Encoder,
}

impl Field<'_> {
    fn integer<E: de::Error>(self, value: i128) -> Result<(), E> {
        match (self.of, u64::try_from(value), i64::try_from(value)) {
            (Type::Time, Ok(time), _) => self.out.fixed64(self.number, time),
            (Type::Integer | Type::StatusCode, _, Ok(n)) => self.out.varint(self.number, n as u64),
            (Type::Double, ..) => self.out.fixed64(self.number, (value as f64).to_bits()),
            _ => return Err(unexpected(&self)),
        }
        Ok(())
    }

    fn bytes<E: de::Error>(self, value: Option<Vec<u8>>) -> Result<(), E> {
        let value = value.ok_or_else(|| unexpected(&self))?;
        self.out.bytes(self.number, &value);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for Field<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self.of {
            Type::One(_) => "an object",
            Type::Many(_) => "an array",
            Type::Text => "a string",
            Type::Bytes => "base64",
            Type::Id => "an id in hex",
            Type::Time => "a whole number of nanoseconds since 1970",
            Type::Integer => "a 64-bit integer",
            Type::Double => "a number",
            Type::Bool => "true or false",
            Type::StatusCode => "a status code",
        })
    }

    fn visit_none<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_some<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        match self.of {
            // As bytes, a string may hold half a surrogate pair, which JavaScript leaves when it cuts one.
            Type::Text => parser.deserialize_bytes(self),
            _ => parser.deserialize_any(self),
        }
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<(), E> {
        self.out.bytes(self.number, text);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        let Type::One(message) = self.of else {
            return Err(unexpected(&self));
        };
        let content = |out: &mut Encoder| Object(message, out).visit_map(map);
        self.out.message(self.number, content)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Type::Many(message) = self.of else {
            return Err(unexpected(&self));
        };
        let (number, of, out) = (self.number, Type::One(message), self.out);
        while let Some(()) = items.next_element_seed(Field { number, of, out })? {}
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        if self.of != Type::Bool {
            return Err(unexpected(&self));
        }
        self.out.varint(self.number, value.into());
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.integer(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.integer(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        match self.of {
            Type::Double => self.out.fixed64(self.number, value.to_bits()),
            _ if value.fract() == 0.0 => return self.integer(value as i128),
            _ => return Err(unexpected(&self)),
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match (self.of, text) {
            // Protobuf's own JSON printers write an id as base64, which has padding at both lengths.
            (Type::Id, _) if !text.ends_with('=') => self.bytes(hex::decode(text).ok()),
            (Type::Id | Type::Bytes, _) => self.bytes(base64(text)),
            (Type::StatusCode, "STATUS_CODE_ERROR") => self.integer(2),
            (Type::StatusCode, "STATUS_CODE_OK" | "STATUS_CODE_UNSET") => Ok(()),
            _ => match (text.parse(), text.parse()) {
                (Ok(whole), _) if self.of != Type::Double => self.integer(whole),
                (_, Ok(number)) => self.visit_f64(number),
                _ => Err(unexpected(&self)),
            },
        }
    }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_end_matches('=');
    let decoded = STANDARD_NO_PAD.decode(text);
    decoded.or_else(|_| URL_SAFE_NO_PAD.decode(text)).ok()
}
