//! The body of an export request, in any of OTLP's encodings.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::{Batch, Error, MAX_PAYLOAD, json};

#[derive(Clone, Copy)]
pub enum Format {
    Protobuf,
    Json,
}

#[derive(Clone, Copy)]
pub enum Compression {
    Identity,
    Gzip,
    Deflate,
}

/// Gives all of the payload's spans or, if any is malformed, none.
pub fn decode(payload: Bytes, format: Format, compression: Compression) -> Result<Batch, Error> {
    let plain = match compression {
        _ if payload.len() > MAX_PAYLOAD => return Err(Error::TooLarge),
        Compression::Identity => payload,
        Compression::Gzip => inflate(MultiGzDecoder::new(&*payload))?,
        Compression::Deflate => inflate(ZlibDecoder::new(&*payload))?,
    };
    Batch::read(match format {
        Format::Protobuf => plain,
        Format::Json => json::to_protobuf(&plain)?.into_boxed_slice().into(),
    })
}

fn inflate(decoder: impl Read) -> Result<Bytes, Error> {
    let mut plain = Vec::new();
    match decoder.take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut plain) {
        Ok(length) if length > MAX_PAYLOAD => Err(Error::TooLarge),
        Ok(_) => Ok(plain.into_boxed_slice().into()),
        Err(error) => Err(Error::malformed(format_args!(
            "it cannot be decompressed: {error}"
        ))),
    }
}
