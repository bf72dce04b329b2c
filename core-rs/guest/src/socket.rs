//! The stream over an abstract unix socket, for a runtime that logs all that a container prints.
//!
//! The guest takes one connection. A second container, whose processes the sandbox can neither see nor
//! kill, relays between that and an exec session, which is not logged.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::system::abstract_address;

const PATIENCE: Duration = Duration::from_secs(120);

fn stream_address(name: &str) -> io::Result<SocketAddr> {
    abstract_address(name)
}

fn life_address(name: &str) -> io::Result<SocketAddr> {
    abstract_address(&format!("{name}.life"))
}

/// Makes the first connection stdin and stdout. No command has run yet, so it cannot be a command's.
pub fn accept(name: &str) -> io::Result<()> {
    // Never accepted from: whoever waits in its queue is cut off when this process ends.
    std::mem::forget(UnixListener::bind_addr(&life_address(name)?)?);
    let (stream, _) = UnixListener::bind_addr(&stream_address(name)?)?.accept()?;
    for standard in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
        // SAFETY: both descriptors are open, and nothing has used the standard one yet.
        if unsafe { libc::dup2(stream.as_raw_fd(), standard) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Copies between stdin, stdout and the guest until either side ends.
pub fn relay(name: &str) -> io::Result<()> {
    let guest = connect(&stream_address(name)?)?;
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let (inward_ended, ended) = mpsc::channel();
    let (outward_ended, inward) = (inward_ended.clone(), guest.try_clone()?);
    thread::spawn(move || inward_ended.send(copy(stdin, inward)));
    thread::spawn(move || outward_ended.send(copy(guest, stdout)));
    ended.recv().unwrap_or(Ok(()))
}

/// Returns when the guest has ended.
pub fn wait(name: &str) -> io::Result<()> {
    let _ = connect(&life_address(name)?)?.read(&mut [0]);
    Ok(())
}

fn connect(address: &SocketAddr) -> io::Result<UnixStream> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match UnixStream::connect_addr(address) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
}

fn copy(mut source: impl Read, mut target: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(()),
            count => target.write_all(&buffer[..count])?,
        }
    }
}
