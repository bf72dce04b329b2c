//! A loopback port whose connections come out at the broker.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::PollFlags;

use crate::call::Call;
use crate::dispatch::DONE;
use crate::failure::{Failure, Outcome};
use crate::lock;
use crate::proto::{Listen, TunnelFrame, guest_frame::Body};

/// Further connections wait in the listen queue.
const MAX_CONNECTIONS: usize = 512;
/// How far ahead of its credit a connection may be, where each has its own.
const WINDOW: usize = 256 << 10;

/// Those that no tunnel is using, for a sandbox whose ports had to be known before it started.
static INHERITED: Mutex<Option<Vec<TcpListener>>> = Mutex::new(None);

struct Connection {
    socket: TcpStream,
    /// From the host, not yet written.
    pending: VecDeque<u8>,
    /// Sent to the host, and not yet passed on by it.
    uncredited: usize,
    host_ended: bool,
    /// What is read is dropped. To close the socket instead could cost the program an answer.
    host_closed: bool,
    reading: bool,
    writing: bool,
}

struct Tunnel<'a> {
    call: &'a Call,
    listener: TcpListener,
    connections: BTreeMap<u32, Connection>,
    last_number: u32,
    /// Each connection has flow control of its own.
    is_paced: bool,
}

pub fn inherit(listener: RawFd) {
    // SAFETY: whoever started the guest left it this descriptor, for no other use.
    let listener = unsafe { TcpListener::from_raw_fd(listener) };
    lock(&INHERITED).get_or_insert_default().push(listener);
}

pub fn serve(call: &Call, request: Option<Listen>) -> Outcome<Body> {
    let wanted = request.map_or(0, |request| request.port);
    let (listener, port) = listen(wanted)
        .map_err(|error| Failure::io("listen on", format!("127.0.0.1:{wanted}"), error))?;
    call.send(Body::TunnelPort(port.into()), 0);
    let mut tunnel = Tunnel {
        call,
        listener,
        connections: BTreeMap::new(),
        last_number: 0,
        is_paced: request.is_some(),
    };
    let mut buffer = vec![0; 64 << 10];
    while !call.is_cancelled() && !call.state().abandoned {
        tunnel.write_to_sockets();
        tunnel.read_from_sockets(&mut buffer);
    }
    if let Some(unused) = lock(&INHERITED).as_mut() {
        unused.insert(0, tunnel.listener);
    }
    Ok(DONE)
}

fn listen(port: u32) -> io::Result<(TcpListener, u16)> {
    let port = u16::try_from(port).or(Err(ErrorKind::InvalidInput))?;
    let listener = match lock(&INHERITED).as_mut() {
        Some(unused) => unused.pop().ok_or(ErrorKind::AddrInUse)?,
        None => TcpListener::bind((Ipv4Addr::LOCALHOST, port))?,
    };
    listener.set_nonblocking(true)?;
    // What waits in an inherited one's queue was meant for an earlier tunnel.
    while listener.accept().is_ok() {}
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

fn send(call: &Call, connection: u32, data: &[u8], end: bool) {
    let frame = TunnelFrame {
        connection,
        data: data.into(),
        end,
        ..TunnelFrame::default()
    };
    call.send(Body::Tunnel(frame), data.len());
}

impl Tunnel<'_> {
    fn write_to_sockets(&mut self) {
        let mut consumed = 0;
        let inbox = std::mem::take(&mut self.call.state().inbox);
        for frame in inbox {
            let mut is_held = false;
            if let Some(connection) = self.connections.get_mut(&frame.connection) {
                connection.uncredited = connection.uncredited.saturating_sub(frame.credit as usize);
                connection.host_closed |= frame.closed;
                if connection.writing {
                    connection.pending.extend(&frame.data);
                    connection.host_ended |= frame.end;
                    is_held = !self.is_paced;
                }
            }
            consumed += if is_held { 0 } else { frame.data.len() };
        }
        self.connections.retain(|&number, connection| {
            let flushed = connection.flush();
            if !self.is_paced {
                consumed += flushed;
            } else if flushed > 0 {
                let frame = TunnelFrame {
                    connection: number,
                    credit: flushed as u32,
                    closed: !connection.writing,
                    ..TunnelFrame::default()
                };
                self.call.send(Body::Tunnel(frame), 0);
            }
            connection.reading || connection.writing
        });
        self.call.consumed(consumed);
    }

    /// Waits until there is something to do in either direction.
    fn read_from_sockets(&mut self, buffer: &mut [u8]) {
        let has_credit = self.call.has_credit();
        let (mut numbers, mut polled) = (Vec::new(), Vec::new());
        for (&number, connection) in &self.connections {
            let mut events = PollFlags::empty();
            events.set(PollFlags::IN, connection.may_read() && has_credit);
            events.set(PollFlags::OUT, !connection.pending.is_empty());
            if !events.is_empty() {
                numbers.push(number);
                polled.push((connection.socket.as_fd(), events));
            }
        }
        if self.connections.len() < MAX_CONNECTIONS {
            polled.push((self.listener.as_fd(), PollFlags::IN));
        }
        let ready = self.call.wait(&polled, None);

        for (&number, _) in numbers.iter().zip(&ready).filter(|(_, ready)| **ready) {
            let connection = self.connections.get_mut(&number).expect("it was polled");
            if !connection.may_read() || !self.call.has_credit() {
                continue;
            }
            match connection.socket.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => {
                    connection.reading = false;
                    send(self.call, number, &[], true);
                }
                Ok(_) if connection.host_closed => {}
                Ok(count) => {
                    connection.uncredited += if self.is_paced { count } else { 0 };
                    send(self.call, number, &buffer[..count], false);
                }
            }
        }
        if ready.get(numbers.len()) == Some(&true) {
            self.accept();
        }
    }

    fn accept(&mut self) {
        let Ok((socket, _)) = self.listener.accept() else {
            // Out of descriptors, most likely. The listener stays ready, so do not spin on it.
            return std::thread::sleep(Duration::from_millis(10));
        };
        if socket.set_nonblocking(true).is_err() {
            return;
        }
        let _ = socket.set_nodelay(true);
        self.last_number = self.last_number.wrapping_add(1);
        let connection = Connection {
            socket,
            pending: VecDeque::new(),
            uncredited: 0,
            host_ended: false,
            host_closed: false,
            reading: true,
            writing: true,
        };
        self.connections.insert(self.last_number, connection);
        send(self.call, self.last_number, &[], false);
    }
}

impl Connection {
    fn may_read(&self) -> bool {
        self.reading && (self.uncredited < WINDOW || self.host_closed)
    }

    /// Returns how many pending bytes are done with.
    fn flush(&mut self) -> usize {
        let before = self.pending.len();
        while !self.pending.is_empty() {
            match self.socket.write(self.pending.as_slices().0) {
                Ok(count) => drop(self.pending.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.pending.clear();
                    self.writing = false;
                }
            }
        }
        if self.writing && self.host_ended && self.pending.is_empty() {
            self.writing = false;
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        before - self.pending.len()
    }
}
