//! The seccomp filter: which system calls go to the warden, and which are refused outright.

use std::ffi::{c_int, c_long};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    AF_INET, AF_NETLINK, AF_UNIX, BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD,
    BPF_RET, BPF_W, EACCES, ENOSYS, SOCK_SEQPACKET, SOCK_STREAM, sock_filter,
};

use super::{COVERS_SIGNALS, COVERS_TRUNCATION, checked};

pub const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const FILE_SETATTR: c_long = 469;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// Marks the calls of x86-64's second, 32-bit interface.
const X32: u32 = 0x4000_0000;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;

const ASKED: &[c_long] = &[
    libc::SYS_bind,
    libc::SYS_connect,
    libc::SYS_listen,
    libc::SYS_kill,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
];

/// Each would pass the filter by, or reaches what all of the user's processes share.
const ABSENT: &[c_long] = &[
    libc::SYS_io_uring_setup,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    SETXATTRAT,
    REMOVEXATTRAT,
    FILE_SETATTR,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// Programs take it that a disk may have no extended attributes.
const UNSUPPORTED: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

/// F_SETOWN, F_SETOWN_EX, FIOSETOWN and SIOCSPGRP.
const SETTING_OWNER: [(c_long, c_int); 4] = [
    (libc::SYS_fcntl, 8),
    (libc::SYS_fcntl, 15),
    (libc::SYS_ioctl, 0x8901),
    (libc::SYS_ioctl, 0x8902),
];

/// Holds if the bits `mask` of the word at `offset` in a seccomp_data are `value`.
#[derive(Clone, Copy)]
struct Test {
    offset: u32,
    mask: u32,
    value: u32,
}

#[derive(Default)]
struct Program(Vec<sock_filter>);

/// Returns the descriptor on which the calls for the warden arrive.
pub fn install(landlock: c_long) -> io::Result<OwnedFd> {
    let mut program = program(landlock).0;
    let filter = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_mut_ptr(),
    };
    // With the second, no signal has a call repeated that the warden has already made.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program outlives the call, whose result is a new descriptor.
    unsafe {
        let installed = libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &filter,
        );
        let calls = checked(installed)
            .map_err(|error| io::Error::other(format!("seccomp is refused ({error})")))?;
        Ok(OwnedFd::from_raw_fd(calls as _))
    }
}

fn program(landlock: c_long) -> Program {
    let mut program = Program::default();
    program.push(BPF_LD | BPF_W | BPF_ABS, 4, 0, 0);
    program.push(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0);
    program.when(&[], fail(ENOSYS));
    let is_x32 = Test {
        offset: 0,
        mask: X32,
        value: X32,
    };
    program.when(&[is_x32], fail(ENOSYS));
    program.each(ASKED, ASK);
    program.each(ABSENT, fail(ENOSYS));
    program.each(UNSUPPORTED, fail(libc::EOPNOTSUPP));

    // Only sockets whose every peer is named in a connect. A datagram names its own, in memory.
    let of_type = |kind| bits(1, 0xf, kind);
    for family in [AF_INET, libc::AF_INET6] {
        for protocol in [0, libc::IPPROTO_TCP] {
            let is_tcp = [is(0, family), of_type(SOCK_STREAM), is(2, protocol)];
            program.on(libc::SYS_socket, &is_tcp, ALLOW);
        }
    }
    program.on(
        libc::SYS_socket,
        &[is(0, AF_NETLINK), is(2, libc::NETLINK_ROUTE)],
        ALLOW,
    );
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        program.on(call, &[is(0, AF_UNIX), of_type(SOCK_STREAM)], ALLOW);
        program.on(call, &[is(0, AF_UNIX), of_type(SOCK_SEQPACKET)], ALLOW);
        program.on(call, &[], fail(libc::EAFNOSUPPORT));
    }
    for (call, flags) in [
        (libc::SYS_sendto, 3),
        (libc::SYS_sendmsg, 2),
        (libc::SYS_sendmmsg, 3),
    ] {
        let connects = bits(flags, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN);
        program.on(call, &[connects], fail(libc::EOPNOTSUPP));
    }

    program.on(libc::SYS_ioctl, &[is(1, libc::TIOCGPTPEER as c_int)], ASK);
    program.on(
        libc::SYS_ioctl,
        &[is(1, libc::TIOCSTI as c_int)],
        fail(libc::EPERM),
    );
    program.on(libc::SYS_prlimit64, &[is(0, 0)], ALLOW);
    program.on(libc::SYS_prlimit64, &[], ASK);

    if landlock < COVERS_SIGNALS {
        let signalling = [
            libc::SYS_tkill,
            libc::SYS_tgkill,
            libc::SYS_rt_sigqueueinfo,
            libc::SYS_rt_tgsigqueueinfo,
        ];
        program.each(&signalling, ASK);
        program.on(libc::SYS_pidfd_send_signal, &[], fail(ENOSYS));
        // Each names a process that a descriptor is to signal. Servers stop at a refusal, so it is ignored.
        for (call, request) in SETTING_OWNER {
            program.on(call, &[is(1, request)], fail(0));
        }
    }
    if landlock < COVERS_TRUNCATION {
        program.on(libc::SYS_truncate, &[], ASK);
        program.on(libc::SYS_openat2, &[], fail(ENOSYS));
        for unwritable in [libc::O_RDONLY, libc::O_RDWR | libc::O_WRONLY] {
            let truncates = |flags| {
                [bits(
                    flags,
                    0b11 | libc::O_TRUNC,
                    unwritable | libc::O_TRUNC,
                )]
            };
            program.on(libc::SYS_openat, &truncates(2), fail(EACCES));
            #[cfg(target_arch = "x86_64")]
            program.on(libc::SYS_open, &truncates(1), fail(EACCES));
        }
    }
    program.when(&[], ALLOW);
    program
}

fn fail(errno: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

fn is(argument: u32, value: c_int) -> Test {
    bits(argument, !0, value)
}

/// Of an argument's lower half, which is all that the kernel reads of an int.
fn bits(argument: u32, mask: c_int, value: c_int) -> Test {
    Test {
        offset: 16 + 8 * argument,
        mask: mask as u32,
        value: value as u32,
    }
}

impl Program {
    fn each(&mut self, calls: &[c_long], action: u32) {
        calls.iter().for_each(|&call| self.on(call, &[], action));
    }

    fn on(&mut self, call: c_long, tests: &[Test], action: u32) {
        let is_call = Test {
            offset: 0,
            mask: !0,
            value: call as u32,
        };
        self.when(&[&[is_call], tests].concat(), action);
    }

    /// The first rule whose tests all hold decides.
    fn when(&mut self, tests: &[Test], action: u32) {
        for (later, test) in (0..tests.len() as u8).rev().zip(tests) {
            self.push(BPF_LD | BPF_W | BPF_ABS, test.offset, 0, 0);
            self.push(BPF_ALU | BPF_AND | BPF_K, test.mask, 0, 0);
            self.push(BPF_JMP | BPF_JEQ | BPF_K, test.value, 0, 3 * later + 1);
        }
        self.push(BPF_RET | BPF_K, action, 0, 0);
    }

    fn push(&mut self, code: u32, k: u32, jt: u8, jf: u8) {
        let code = code as u16;
        self.0.push(sock_filter { code, jt, jf, k });
    }
}
