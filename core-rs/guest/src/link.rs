//! Frames on stdin and stdout.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::failure::Outcome;
use crate::lifetime::{self, Ending};
use crate::lock;
use crate::proto::{GuestFrame, HostFrame, guest_frame::Body};

const MAX_FRAME: usize = 8 << 20;
/// Room for the largest frame on one line.
const MAX_LINE: u64 = 12 << 20;
const BYTES_PER_LINE: usize = 48 << 10;

struct Outbound {
    stdout: File,
    text: bool,
}

static OUTBOUND: Mutex<Option<Outbound>> = Mutex::new(None);

pub fn open(text: bool) {
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    *lock(&OUTBOUND) = stdout.ok().map(|stdout| Outbound { stdout, text });
}

/// Sends a frame of a call that goes on.
pub fn send(id: u64, body: Body) {
    write_frame(id, body, false);
}

/// Sends a call's last frame.
pub fn answer(id: u64, outcome: Outcome<Body>) {
    let body = outcome.unwrap_or_else(|failure| Body::Error(failure.into()));
    write_frame(id, body, true);
}

fn write_frame(id: u64, body: Body, last: bool) {
    let body = Some(body);
    let frame = GuestFrame { id, last, body };
    let length = frame.encoded_len();
    let mut bytes = Vec::with_capacity(4 + length);
    bytes.extend((length as u32).to_be_bytes());
    frame.encode(&mut bytes).expect("a Vec grows as needed");

    let mut outbound = lock(&OUTBOUND);
    let Some(Outbound { stdout, text }) = outbound.as_ref() else {
        return;
    };
    let mut stdout = Blocking(stdout.as_fd());
    let written = if *text {
        bytes.chunks(BYTES_PER_LINE).try_for_each(|chunk| {
            stdout.write_all((BASE64_STANDARD.encode(chunk) + "\n").as_bytes())
        })
    } else {
        stdout.write_all(&bytes)
    };
    if written.is_err() {
        *outbound = None;
        lifetime::stream_ended(Ending::Expected);
    }
}

/// Waits as a blocking descriptor would, whatever kind the provider handed over.
struct Blocking<'a>(BorrowedFd<'a>);

impl Blocking<'_> {
    fn when(
        &self,
        ready: PollFlags,
        mut transfer: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match transfer() {
                Err(Errno::AGAIN) => poll(&mut [PollFd::new(&self.0, ready)], None)?,
                result => return Ok(result?),
            };
        }
    }
}

impl Read for Blocking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.when(PollFlags::IN, || rustix::io::read(self.0, &mut *buffer))?;
        lifetime::renew_lease();
        Ok(count)
    }
}

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when(PollFlags::OUT, || rustix::io::write(self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes that lines of base64 stand for.
struct Base64Lines<R> {
    lines: R,
    decoded: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Base64Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            let mut line = Vec::new();
            let mut lines = self.lines.by_ref().take(MAX_LINE);
            match lines.read_until(b'\n', &mut line)? as u64 {
                0 => return Ok(0),
                MAX_LINE => return Err(malformed("a line is longer than 12 MiB")),
                _ => {}
            }
            let bytes = BASE64_STANDARD.decode(line.trim_ascii());
            self.decoded = Cursor::new(bytes.map_err(|_| malformed("a line is not base64"))?);
        }
        self.decoded.read(buffer)
    }
}

fn malformed(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// Hands over each of the host's frames until the stream fails.
/// The error's kind is `InvalidData` if the host sent something that is no frame.
pub fn receive(text: bool, mut handle: impl FnMut(HostFrame)) -> io::Error {
    let stdin = io::stdin();
    let lines = BufReader::with_capacity(64 << 10, Blocking(stdin.as_fd()));
    let mut stream: Box<dyn Read> = if text {
        let decoded = Cursor::default();
        Box::new(Base64Lines { lines, decoded })
    } else {
        Box::new(lines)
    };
    loop {
        match read_frame(&mut stream) {
            Ok(frame) => handle(frame),
            Err(error) => return error,
        }
    }
}

fn read_frame(stream: &mut impl Read) -> io::Result<HostFrame> {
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
