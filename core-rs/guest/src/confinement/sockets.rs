//! A loopback of the sandbox's own, on the host's: it reaches the servers that it started, and no others.

use std::collections::HashSet;
use std::ffi::c_int;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::fstat;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType, sockopt};
use rustix::process::{self, PidfdFlags, PidfdGetfdFlags};

use super::Rules;
use super::warden::{Answer, Caller, own_name};
use crate::lock;

const DONE: Answer = Answer::Returns(0);
/// A TCP socket's state in /proc/net/tcp.
const LISTENING: &str = "0A";

enum Address {
    Internet(SocketAddrV4),
    Path(Vec<u8>),
    Other,
}

pub struct Loopback {
    rules: &'static Rules,
    /// Where its servers with a port of their own choice listen, so that each sandbox can have that port.
    address: Ipv4Addr,
    /// The inodes of the sockets that it has bound.
    bound: Mutex<HashSet<u64>>,
}

impl Loopback {
    pub fn new(rules: &'static Rules) -> Self {
        Self {
            rules,
            // A process's id has 22 bits.
            address: Ipv4Addr::from_bits(0x7f40_0000 | std::process::id()),
            bound: Mutex::default(),
        }
    }

    pub fn bind(&self, caller: &Caller) -> Result<Answer> {
        // Landlock judges a path. A socket that is bound to an address by a trick here cannot listen.
        let Address::Internet(wanted) = address(caller)? else {
            return Ok(Answer::Proceeds);
        };
        if !is_local(wanted) {
            return Err(Errno::ADDRNOTAVAIL);
        }
        on_socket(caller, AddressFamily::INET, |socket| {
            self.bind_to(socket, wanted.port())
        })
    }

    pub fn listen(&self, caller: &Caller) -> Result<Answer> {
        let socket = match caller.descriptor() {
            Err(Errno::PERM) if !can_copy_descriptors() => return Ok(Answer::Proceeds),
            socket => socket?,
        };
        let is_bound = lock(&self.bound).contains(&fstat(&socket)?.st_ino);
        // The kernel would give it a port on every address of the host.
        if !is_bound && sockopt::socket_domain(&socket)? == AddressFamily::INET {
            self.bind_to(&socket, 0)?;
        }
        net::listen(socket, caller.arguments[1] as c_int).map(|()| DONE)
    }

    pub fn connect(&self, caller: &Caller) -> Result<Answer> {
        match address(caller)? {
            Address::Internet(wanted) if is_local(wanted) => {
                let is_named = self.rules.ports.contains(&wanted.port());
                // The table can skip a line if it changes while it is read.
                let own = (0..2).find_map(|_| self.server_at(wanted.port()));
                let server = own
                    .or(is_named.then_some(wanted))
                    .ok_or(Errno::CONNREFUSED)?;
                on_socket(caller, AddressFamily::INET, |socket| {
                    net::connect(socket, &server)
                })
            }
            Address::Internet(_) => Err(Errno::NETUNREACH),
            Address::Path(path) => {
                let file = caller.find(libc::AT_FDCWD, &path, 0)?;
                let server = SocketAddrUnix::new(own_name(&file, self.rules)?)?;
                on_socket(caller, AddressFamily::UNIX, |socket| {
                    net::connect(socket, &server)
                })
            }
            Address::Other => Err(Errno::CONNREFUSED),
        }
    }

    fn bind_to(&self, socket: &OwnedFd, port: u16) -> Result<()> {
        let host = if port == 0 {
            Ipv4Addr::LOCALHOST
        } else {
            self.address
        };
        net::bind(socket, &SocketAddrV4::new(host, port))?;
        lock(&self.bound).insert(fstat(socket)?.st_ino);
        Ok(())
    }

    /// Where one of its own sockets listens on this port now.
    fn server_at(&self, port: u16) -> Option<SocketAddrV4> {
        let table = BufReader::new(File::open("/proc/net/tcp").ok()?);
        for line in table.lines().map_while(|line| line.ok()).skip(1) {
            let fields: Vec<_> = line.split_whitespace().collect();
            // Those that listen come first.
            if *fields.get(3)? != LISTENING {
                break;
            }
            let (host, its_port) = fields[1].split_once(':')?;
            let inode = fields.get(9)?.parse().ok()?;
            if u16::from_str_radix(its_port, 16) == Ok(port) && lock(&self.bound).contains(&inode) {
                let host = u32::from_str_radix(host, 16).ok()?.to_ne_bytes();
                return Some(SocketAddrV4::new(host.into(), port));
            }
        }
        None
    }
}

/// A Docker container forbids it.
fn can_copy_descriptors() -> bool {
    let own = process::pidfd_open(process::getpid(), PidfdFlags::empty());
    own.and_then(|own| process::pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()))
        .is_ok()
}

fn is_local(address: SocketAddrV4) -> bool {
    address.ip().is_loopback() || address.ip().is_unspecified()
}

/// The address that a bind or a connect names.
fn address(caller: &Caller) -> Result<Address> {
    let [_, start, length, ..] = caller.arguments;
    let bytes = caller.read(
        start,
        (length as u32 as usize).min(size_of::<libc::sockaddr_storage>()),
    )?;
    let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    Ok(match (c_int::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_INET, &[high, low, a, b, c, d, ..]) => Address::Internet(SocketAddrV4::new(
            [a, b, c, d].into(),
            u16::from_be_bytes([high, low]),
        )),
        // An abstract name, which begins with NUL, could be any process's.
        (libc::AF_UNIX, [1..=255, ..]) => {
            Address::Path(rest.iter().copied().take_while(|&byte| byte != 0).collect())
        }
        _ => Address::Other,
    })
}

/// Acts on the caller's socket. Where that cannot be had, as in a Docker container, a new one replaces it.
fn on_socket(
    caller: &Caller,
    family: AddressFamily,
    act: impl FnOnce(&OwnedFd) -> Result<()>,
) -> Result<Answer> {
    match caller.descriptor() {
        Err(Errno::PERM) => {
            let socket = net::socket(family, SocketType::STREAM, None)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            act(&socket)?;
            caller.replace_descriptor(&socket)?;
        }
        socket => act(&socket?)?,
    }
    Ok(DONE)
}
