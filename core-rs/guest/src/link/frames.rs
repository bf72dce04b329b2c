//! One of the host's frames, out of a stream of bytes.

use std::io::{self, Read};

use prost::Message;

use crate::proto::HostFrame;

const MAX_FRAME: usize = 8 << 20;

pub fn malformed(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

pub fn read(stream: &mut impl Read) -> io::Result<HostFrame> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_FRAME {
        return Err(malformed("a frame is longer than 8 MiB"));
    }
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes)?;
    HostFrame::decode(bytes.as_slice()).map_err(malformed)
}
