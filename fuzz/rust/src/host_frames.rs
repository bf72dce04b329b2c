//! What the guest reads from its host, as bytes and as lines of text. No frame is carried out.

#![no_main]

#[allow(dead_code)]
#[path = "../../../core-rs/guest/src/lines.rs"]
mod lines;
#[path = "../../../core-rs/guest/src/link/frames.rs"]
mod link;

#[allow(dead_code)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/proveout.v1.rs"));
}

use std::io::{BufReader, ErrorKind, Read};

use lines::Decoder;
use prost::Message;

/// Each frame's id and size, and how the stream ended.
fn read_all(mut stream: impl Read) -> (Vec<(u64, usize)>, ErrorKind) {
    let mut read = Vec::new();
    loop {
        match link::read(&mut stream) {
            Ok(frame) => read.push((frame.id, frame.encoded_len())),
            Err(error) => return (read, error.kind()),
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let plain = read_all(bytes);
    assert!(matches!(
        plain.1,
        ErrorKind::UnexpectedEof | ErrorKind::InvalidData
    ));

    // A cloud may send a line twice.
    let (mut sent, width) = (0, 1 + bytes.len() % 97);
    let text: String = (bytes.chunks(width))
        .map(|chunk| lines::encode(&mut sent, chunk).repeat(1 + usize::from(chunk[0] % 2)))
        .collect();
    assert_eq!(read_all(Decoder::new(text.as_bytes(), || {})), plain);

    let as_text = |at_once| {
        read_all(Decoder::new(
            BufReader::with_capacity(at_once, bytes),
            || {},
        ))
    };
    assert_eq!(as_text(1), as_text(4096));
});
