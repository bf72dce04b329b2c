//! A loopback of the sandbox's own, on the host's: it reaches the servers that it started, and no others.

use std::collections::HashSet;
use std::ffi::c_int;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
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
    Internet(SocketAddr),
    Path(Vec<u8>),
    Other,
}

pub struct Loopback {
    rules: &'static Rules,
    /// The inodes of the sockets that it has bound.
    bound: Mutex<HashSet<u64>>,
}

impl Loopback {
    pub fn new(rules: &'static Rules) -> Self {
        Self {
            rules,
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
        on_socket(caller, family(wanted), |socket| {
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
        if !is_bound && sockopt::socket_domain(&socket)? != AddressFamily::UNIX {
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
                if own.is_none() && !is_named {
                    return Err(Errno::CONNREFUSED);
                }
                on_socket(caller, family(wanted), |socket| {
                    net::connect(socket, &own.map_or(Ok(wanted), |own| fitting(socket, own))?)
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

    /// With a port of its own choice, a server gets an address that no other sandbox has, one for each family.
    fn bind_to(&self, socket: &OwnedFd, port: u16) -> Result<()> {
        // A process's id has 22 bits.
        let host = match (port, sockopt::socket_domain(socket)?) {
            (0, _) => Ipv4Addr::LOCALHOST,
            (_, AddressFamily::INET) => Ipv4Addr::from_bits(0x7f40_0000 | std::process::id()),
            _ => Ipv4Addr::from_bits(0x7f80_0000 | std::process::id()),
        };
        net::bind(socket, &fitting(socket, SocketAddrV4::new(host, port))?)?;
        lock(&self.bound).insert(fstat(socket)?.st_ino);
        Ok(())
    }

    /// Where one of its own sockets listens on this port now.
    fn server_at(&self, port: u16) -> Option<SocketAddrV4> {
        let in_table = |path| self.listening(File::open(path).ok()?, port);
        ["/proc/net/tcp", "/proc/net/tcp6"]
            .into_iter()
            .find_map(in_table)
    }

    fn listening(&self, table: File, port: u16) -> Option<SocketAddrV4> {
        for line in BufReader::new(table)
            .lines()
            .map_while(|line| line.ok())
            .skip(1)
        {
            let fields: Vec<_> = line.split_whitespace().collect();
            // Those that listen come first.
            if *fields.get(3)? != LISTENING {
                break;
            }
            let (host, its_port) = fields[1].split_once(':')?;
            let inode = fields.get(9)?.parse().ok()?;
            if u16::from_str_radix(its_port, 16) == Ok(port) && lock(&self.bound).contains(&inode) {
                let host = u32::from_str_radix(&host[host.len() - 8..], 16).ok()?;
                return Some(SocketAddrV4::new(host.to_ne_bytes().into(), port));
            }
        }
        None
    }
}

/// The address as this socket takes it. IPv6 has only one loopback address, so its sockets use IPv4's.
fn fitting(socket: &OwnedFd, address: SocketAddrV4) -> Result<SocketAddr> {
    if sockopt::socket_domain(socket)? == AddressFamily::INET {
        return Ok(address.into());
    }
    // Refused for one that is bound, on which it is off already.
    let _ = sockopt::set_ipv6_v6only(socket, false);
    Ok((address.ip().to_ipv6_mapped(), address.port()).into())
}

fn family(address: SocketAddr) -> AddressFamily {
    match address {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    }
}

/// A Docker container forbids it.
fn can_copy_descriptors() -> bool {
    let own = process::pidfd_open(process::getpid(), PidfdFlags::empty());
    own.and_then(|own| process::pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()))
        .is_ok()
}

fn is_local(address: SocketAddr) -> bool {
    let host = address.ip().to_canonical();
    host.is_loopback() || host.is_unspecified()
}

/// The address that a bind or a connect names.
fn address(caller: &Caller) -> Result<Address> {
    let [_, start, length, ..] = caller.arguments;
    let bytes = caller.read(
        start,
        (length as u32 as usize).min(size_of::<libc::sockaddr_storage>()),
    )?;
    let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
    let internet = |host: IpAddr, port| Address::Internet((host, u16::from_be_bytes(port)).into());
    Ok(match (c_int::from(u16::from_ne_bytes(*family)), rest) {
        (libc::AF_INET, &[high, low, a, b, c, d, ..]) => internet([a, b, c, d].into(), [high, low]),
        (libc::AF_INET6, &[high, low, _, _, _, _, ref host @ ..]) => {
            let host: [u8; 16] = *host.first_chunk().ok_or(Errno::INVAL)?;
            internet(host.into(), [high, low])
        }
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
