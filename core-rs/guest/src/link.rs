//! Frames on stdin and stdout.

mod frames;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;

use prost::Message;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::failure::Outcome;
use crate::lifetime::{self, Ending};
use crate::lines::{self, BYTES_PER_LINE, Decoder};
use crate::lock;
use crate::proto::{GuestFrame, HostFrame, guest_frame::Body};

pub use frames::malformed;

struct Outbound {
    stdout: File,
    /// In text mode, how many bytes have been sent.
    sent: Option<u64>,
}

static OUTBOUND: Mutex<Option<Outbound>> = Mutex::new(None);

pub fn open(text: bool) {
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let sent = text.then_some(0);
    *lock(&OUTBOUND) = stdout.ok().map(|stdout| Outbound { stdout, sent });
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
    write_bytes(&bytes);
}

fn write_bytes(bytes: &[u8]) {
    let mut outbound = lock(&OUTBOUND);
    let Some(Outbound { stdout, sent }) = outbound.as_mut() else {
        return;
    };
    let mut stdout = Blocking(stdout.as_fd());
    let written = match sent {
        None => stdout.write_all(bytes),
        Some(sent) if bytes.is_empty() => stdout.write_all(lines::encode(sent, bytes).as_bytes()),
        Some(sent) => (bytes.chunks(BYTES_PER_LINE))
            .try_for_each(|chunk| stdout.write_all(lines::encode(sent, chunk).as_bytes())),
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

/// Hands over each of the host's frames until the stream fails.
/// The error's kind is `InvalidData` if the host sent something that is no frame.
pub fn receive(text: bool, mut handle: impl FnMut(HostFrame)) -> io::Error {
    let stdin = io::stdin();
    let lines = BufReader::with_capacity(64 << 10, Blocking(stdin.as_fd()));
    let mut stream: Box<dyn Read> = if text {
        Box::new(Decoder::new(lines, || write_bytes(&[])))
    } else {
        Box::new(lines)
    };
    loop {
        match frames::read(&mut stream) {
            Ok(frame) => handle(frame),
            Err(error) => return error,
        }
    }
}
