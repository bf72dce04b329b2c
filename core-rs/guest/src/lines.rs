//! A byte stream as numbered lines of text. `guest.proto` describes them.

use std::io::{self, BufRead, Cursor, Read};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::link::malformed;

pub const BYTES_PER_LINE: usize = 48 << 10;
const MAX_LINE: u64 = 2 * BYTES_PER_LINE as u64;

/// The line for the bytes that follow the first `sent`, which it counts on.
pub fn encode(sent: &mut u64, bytes: &[u8]) -> String {
    let start = *sent;
    *sent += bytes.len() as u64;
    format!("{start} {} {sent}\n", BASE64_STANDARD.encode(bytes))
}

pub struct Decoder<R> {
    lines: R,
    /// Called for a line that holds no bytes.
    asked: fn(),
    received: u64,
    decoded: Cursor<Vec<u8>>,
}

impl<R> Decoder<R> {
    pub fn new(lines: R, asked: fn()) -> Self {
        Self {
            lines,
            asked,
            received: 0,
            decoded: Cursor::default(),
        }
    }

    fn take_line(&mut self, line: &[u8]) -> io::Result<()> {
        let (start, bytes, end) =
            parse(line).ok_or_else(|| malformed("a line is not numbered base64"))?;
        if start == self.received {
            if bytes.is_empty() {
                (self.asked)();
            }
            (self.received, self.decoded) = (end, Cursor::new(bytes));
        } else if end > self.received {
            return Err(malformed("some lines were lost"));
        }
        Ok(())
    }
}

fn parse(line: &[u8]) -> Option<(u64, Vec<u8>, u64)> {
    let (start, rest) = std::str::from_utf8(line).ok()?.split_once(' ')?;
    let (text, end) = rest.split_once(' ')?;
    let (start, end): (u64, u64) = (start.parse().ok()?, end.parse().ok()?);
    let bytes = BASE64_STANDARD.decode(text).ok()?;
    (end.checked_sub(start)? == bytes.len() as u64).then_some((start, bytes, end))
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            let mut lines = self.lines.by_ref().take(MAX_LINE);
            match lines.read_until(b'\n', &mut line)? as u64 {
                0 => return Ok(0),
                MAX_LINE => return Err(malformed("a line is longer than 96 KiB")),
                _ if line.trim_ascii().is_empty() => {}
                _ => self.take_line(line.trim_ascii())?,
            }
        }
        self.decoded.read(buffer)
    }
}
