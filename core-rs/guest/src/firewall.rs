//! The firewall of a container's own network namespace, set through the netlink interface of nftables.
//!
//! The host's rules are not touched, and these end with the container.

use std::net::IpAddr;
use std::{fs, io};

use libc::c_int;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType, netlink};
use rustix::thread::{self, CapabilitySet};

use crate::proto::FirewallRule;

const TABLE: &[u8] = b"proveout\0";
const CHAIN: &[u8] = b"out\0";
const LOOPBACK_INTERFACE: u32 = 1;
const DNS_PORT: u16 = 53;
const NESTED: u16 = libc::NLA_F_NESTED as u16;

/// Sets the rules. Neither the calling thread nor any that it starts can change them afterwards.
pub fn raise(rules: &[FirewallRule]) -> io::Result<()> {
    let tcp = meta_is(libc::NFT_META_L4PROTO, &[libc::IPPROTO_TCP as u8]);
    let loopback = meta_is(libc::NFT_META_OIF, &LOOPBACK_INTERFACE.to_ne_bytes());
    // IPv6 finds its router by ICMP.
    let icmp = meta_is(libc::NFT_META_L4PROTO, &[libc::IPPROTO_ICMPV6 as u8]);
    let mut chain = vec![[loopback, accept()].concat(), [icmp, accept()].concat()];
    for server in name_servers() {
        chain.push([going_to(&server, 128)?, port_is(DNS_PORT), accept()].concat());
    }
    for rule in rules {
        let matches = going_to(&rule.address, rule.prefix_length)?;
        if let Ok(port @ 1..) = u16::try_from(rule.open_port) {
            chain.push([matches, tcp.clone(), port_is(port), accept()].concat());
        } else {
            chain.push([matches.clone(), tcp.clone(), reset()].concat());
            chain.push([matches, verdict(libc::NF_DROP)].concat());
        }
    }
    commit(&chain)?;
    give_up(CapabilitySet::NET_ADMIN)
}

fn give_up(capability: CapabilitySet) -> io::Result<()> {
    thread::remove_capability_from_bounding_set(capability)?;
    let mut sets = thread::capabilities(None)?;
    sets.effective -= capability;
    sets.permitted -= capability;
    sets.inheritable -= capability;
    Ok(thread::set_capabilities(None, sets)?)
}

fn name_servers() -> Vec<Vec<u8>> {
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let named = settings.lines().filter_map(|line| {
        let address = line.strip_prefix("nameserver")?.split_whitespace().next()?;
        address.parse().ok()
    });
    named
        .map(|address| match address {
            IpAddr::V4(address) => address.octets().into(),
            IpAddr::V6(address) => address.octets().into(),
        })
        .collect()
}

/// Makes the table, its chain and the rules in one transaction.
fn commit(rules: &[Vec<u8>]) -> io::Result<()> {
    let change = |kind: c_int, flags: c_int, attributes: &[Vec<u8>]| {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8) | kind;
        let header = [libc::NFPROTO_INET as u8, 0, 0, 0];
        let flags = flags | libc::NLM_F_CREATE;
        message(kind, flags, &[&header, &*attributes.concat()].concat())
    };
    let bracket = |kind| message(kind, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
    let table = attribute(1, TABLE);
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, 0)]);
    let chain = [table.clone(), attribute(3, CHAIN), hook];
    let mut batch = bracket(libc::NFNL_MSG_BATCH_BEGIN);
    batch.extend(change(libc::NFT_MSG_NEWTABLE, 0, &chain[..1]));
    batch.extend(change(libc::NFT_MSG_NEWCHAIN, 0, &chain));
    for (index, rule) in rules.iter().enumerate() {
        let is_last = index + 1 == rules.len();
        let flags = libc::NLM_F_APPEND | if is_last { libc::NLM_F_ACK } else { 0 };
        let expressions = attribute(4 | NESTED, rule);
        let attributes = [table.clone(), attribute(2, CHAIN), expressions];
        batch.extend(change(libc::NFT_MSG_NEWRULE, flags, &attributes));
    }
    batch.extend(bracket(libc::NFNL_MSG_BATCH_END));

    let protocol = Some(netlink::NETFILTER);
    let socket = net::socket(AddressFamily::NETLINK, SocketType::RAW, protocol)?;
    // An engine with very many networks makes a batch that the usual buffer does not hold.
    let _ = net::sockopt::set_socket_send_buffer_size_force(&socket, 2 * batch.len());
    net::send(&socket, &batch, SendFlags::empty())?;
    // Every error comes before the last rule's acknowledgement, which is an error of 0.
    let mut answer = [0; 20];
    net::recv(&socket, &mut answer, RecvFlags::DONTWAIT)?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}

fn going_to(address: &[u8], prefix_length: u32) -> io::Result<Vec<u8>> {
    let (family, offset) = match address.len() {
        4 => (libc::NFPROTO_IPV4, 16),
        16 => (libc::NFPROTO_IPV6, 24),
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    let free_bits = |index: u32| (0xff_u32 >> prefix_length.saturating_sub(index * 8).min(8)) as u8;
    let bytes = || (0..).map(free_bits).zip(address);
    let first: Vec<_> = bytes().map(|(free, byte)| byte & !free).collect();
    let last: Vec<_> = bytes().map(|(free, byte)| byte | free).collect();
    let parts = [
        meta_is(libc::NFT_META_NFPROTO, &[family as u8]),
        load(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, address.len()),
        compare(libc::NFT_CMP_GTE, &first),
        compare(libc::NFT_CMP_LTE, &last),
    ];
    Ok(parts.concat())
}

fn port_is(port: u16) -> Vec<u8> {
    let loaded = load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2);
    [loaded, compare(libc::NFT_CMP_EQ, &port.to_be_bytes())].concat()
}

fn meta_is(key: c_int, value: &[u8]) -> Vec<u8> {
    let loaded = expression(b"meta\0", &[number(1, libc::NFT_REG_1), number(2, key)]);
    [loaded, compare(libc::NFT_CMP_EQ, value)].concat()
}

fn load(header: c_int, offset: c_int, length: usize) -> Vec<u8> {
    let values = [libc::NFT_REG_1, header, offset, length as c_int];
    let attributes: Vec<_> = (1..).zip(values).map(|(at, it)| number(at, it)).collect();
    expression(b"payload\0", &attributes)
}

fn compare(operator: c_int, value: &[u8]) -> Vec<u8> {
    let data = nested(3, &[attribute(1, value)]);
    expression(
        b"cmp\0",
        &[number(1, libc::NFT_REG_1), number(2, operator), data],
    )
}

fn accept() -> Vec<u8> {
    verdict(libc::NF_ACCEPT)
}

fn verdict(code: c_int) -> Vec<u8> {
    let data = nested(2, &[nested(2, &[number(1, code)])]);
    expression(b"immediate\0", &[number(1, libc::NFT_REG_VERDICT), data])
}

/// A connection that is only dropped would hang until its timeout.
fn reset() -> Vec<u8> {
    expression(b"reject\0", &[number(1, libc::NFT_REJECT_TCP_RST)])
}

fn expression(name: &[u8], attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, name), nested(2, attributes)])
}

fn number(kind: u16, value: c_int) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// The kinds are numbered as in the kernel's `nf_tables.h`.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut encoded = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    encoded.resize(encoded.len().next_multiple_of(4), 0);
    encoded
}

fn message(kind: c_int, flags: c_int, body: &[u8]) -> Vec<u8> {
    let length = (16 + body.len() as u32).to_ne_bytes();
    let flags = ((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes();
    let kind = (kind as u16).to_ne_bytes();
    [&length[..], &kind, &flags, &[0; 8], body].concat()
}
