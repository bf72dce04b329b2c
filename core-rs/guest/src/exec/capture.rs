//! One output stream of a command: its head is sent as it comes, and its tail at the end.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::buffer::spare_capacity;
use rustix::io::{Errno, ioctl_fionread};

use crate::call::Call;
use crate::proto::{Output, guest_frame::Body};

const PIECE: usize = 64 << 10;

pub struct Capture {
    pipe: Option<File>,
    is_stderr: bool,
    head_left: usize,
    tail: VecDeque<u8>,
    tail_limit: usize,
    dropped: u64,
}

impl Capture {
    pub fn new(pipe: File, is_stderr: bool, limit: u64) -> Self {
        let limit = usize::try_from(limit).ok().filter(|&limit| limit > 0);
        let limit = limit.unwrap_or(usize::MAX);
        Self {
            pipe: Some(pipe),
            is_stderr,
            head_left: limit / 2,
            tail: VecDeque::new(),
            tail_limit: limit - limit / 2,
            dropped: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// None while what it gave could not be sent, which makes the command wait for the host.
    pub fn pipe_to_read(&self, call: &Call) -> Option<BorrowedFd<'_>> {
        let has_room = self.head_left == 0 || call.has_credit();
        self.pipe.as_ref().filter(|_| has_room).map(File::as_fd)
    }

    /// Returns how many bytes there were.
    pub fn read(&mut self, call: &Call) -> usize {
        let Some(pipe) = &self.pipe else { return 0 };
        let mut data = Vec::with_capacity(PIECE);
        match rustix::io::read(pipe, spare_capacity(&mut data)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.pipe = None,
            Ok(_) => {}
        }
        let count = data.len();
        let head = count.min(self.head_left);
        self.add_to_tail(&data[head..]);
        if head > 0 {
            self.head_left -= head;
            data.truncate(head);
            self.send(call, data, 0);
        }
        count
    }

    fn add_to_tail(&mut self, data: &[u8]) {
        let excess = (self.tail.len() + data.len()).saturating_sub(self.tail_limit);
        let from_tail = excess.min(self.tail.len());
        self.tail.drain(..from_tail);
        self.tail.extend(&data[excess - from_tail..]);
        self.dropped += excess as u64;
    }

    /// Reads all that is in the pipe now, however slow the host is, and not what comes later.
    pub fn read_backlog(&mut self, call: &Call) {
        let backlog = self
            .pipe
            .as_ref()
            .and_then(|pipe| ioctl_fionread(pipe).ok());
        let mut left = backlog.unwrap_or(0) as usize;
        while left > 0 && (self.head_left == 0 || call.wait_for_credit()) {
            match self.read(call) {
                0 => break,
                count => left = left.saturating_sub(count),
            }
        }
    }

    /// Sends the tail. Whatever is read after this is dropped.
    pub fn finish(&mut self, call: &Call) {
        let tail = Vec::from(std::mem::take(&mut self.tail));
        (self.head_left, self.tail_limit) = (0, 0);
        for (index, piece) in tail.chunks(4 * PIECE).enumerate() {
            let dropped = std::mem::take(&mut self.dropped);
            if !call.wait_for_credit() {
                let unsent = tail.len() - index * 4 * PIECE;
                return self.send(call, Vec::new(), dropped + unsent as u64);
            }
            self.send(call, piece.into(), dropped);
        }
    }

    fn send(&self, call: &Call, data: Vec<u8>, dropped: u64) {
        let bytes = data.len();
        let output = Output {
            data,
            is_stderr: self.is_stderr,
            dropped,
        };
        call.send(Body::Output(output), bytes);
    }
}
