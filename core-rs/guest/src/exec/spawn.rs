//! Starts a command under a shepherd.
//!
//! The shepherd is a fork of the guest that only adopts and reaps the command's orphans, so the
//! command's tree is the shepherd's descendants, whatever they do to their session or environment.
//! It exits as soon as the main process has, and leaves that process unreaped. The guest therefore
//! gets the exit code in the same way whether or not a command has killed the shepherd.
//!
//! Where no process can adopt orphans there is no shepherd: the guest's fork is the main process.
//!
//! After a fork, the code here neither allocates nor takes a lock.

use std::borrow::Cow;
use std::ffi::{CString, OsStr, c_char, c_int};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr};

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Signal};

use super::processes::{self, Tree};
use crate::accounts::Account;
use crate::call::Call;
use crate::failure::{Failure, Outcome};
use crate::proto::Exec;
use crate::sandbox::Sandbox;
use crate::system::{self, close_from};

const CANNOT_RUN: c_int = 126;
const NOT_FOUND: c_int = 127;

/// The guest's ends of stdin, stdout and stderr. They do not block.
pub struct Pipes(pub [File; 3]);

pub struct Program<'a> {
    /// Where the program may be, in the order of PATH.
    candidates: Vec<CString>,
    argv: Vec<CString>,
    env: Vec<CString>,
    cwd: CString,
    account: Cow<'a, Account>,
    /// When memory runs out, the kernel is to kill the command and not the guest.
    dies_first: bool,
}

fn c_string(bytes: impl Into<Vec<u8>>) -> Outcome<CString> {
    let message = "A command's arguments, folder and environment cannot hold a NUL character.";
    CString::new(bytes).map_err(|_| Failure::bad_request(message))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([ptr::null()]).collect()
}

impl<'a> Program<'a> {
    pub fn new(sandbox: &'a Sandbox, request: &Exec) -> Outcome<Self> {
        let Some(name) = request.argv.first().filter(|name| !name.is_empty()) else {
            return Err(Failure::bad_request("A command needs a program to run."));
        };
        if (request.root || !request.user.is_empty()) && sandbox.own.uid != 0 {
            let message = "This sandbox cannot run a command as root. \
                Leave out root=True, or use a provider that can, such as Docker.";
            return Err(Failure::new("permission-denied", message));
        }
        let account = match request.user.as_str() {
            "" => Cow::Borrowed([&sandbox.user, &sandbox.own][usize::from(request.root)]),
            user => Cow::Owned(Account::find(user)?),
        };
        let cwd = sandbox.resolve(request.cwd.as_bytes());
        fs::metadata(cwd.join("."))
            .map_err(|error| Failure::io("run a command in", &cwd, error))?;

        let env = sandbox.environment(&account, &request.env);
        let candidates = if name.contains('/') {
            vec![name.into()]
        } else {
            let folders = std::env::split_paths(&env[OsStr::new("PATH")]);
            folders.map(|folder| folder.join(name)).collect()
        };
        let path_string = |path: &Path| c_string(path.as_os_str().as_bytes());
        let mut variables = Vec::new();
        for (name, value) in &env {
            if name.is_empty() || name.as_bytes().contains(&b'=') {
                let message = format!("{name:?} cannot be the name of an environment variable.");
                return Err(Failure::bad_request(message));
            }
            variables.push(c_string([name.as_bytes(), value.as_bytes()].join(&b'='))?);
        }
        Ok(Self {
            candidates: (candidates.iter().map(|path| path_string(path)))
                .collect::<Outcome<_>>()?,
            argv: (request.argv.iter().map(|text| c_string(&**text))).collect::<Outcome<_>>()?,
            env: variables,
            cwd: path_string(&cwd)?,
            account,
            dies_first: sandbox.memory.is_some(),
        })
    }

    pub fn spawn(&self, call: &Arc<Call>) -> io::Result<(Tree, Pipes)> {
        let (stdin, to_stdin) = self.pipe()?;
        let (from_stdout, stdout) = self.pipe()?;
        let (from_stderr, stderr) = self.pipe()?;
        let ours = [to_stdin, from_stdout, from_stderr].map(File::from);
        for pipe in &ours {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let (mut report, reporter) = UnixStream::pair()?;
        report.set_read_timeout(Some(Duration::from_secs(30)))?;
        let theirs = [stdin, stdout, stderr, reporter.into()];
        let (argv, env) = (pointers(&self.argv), pointers(&self.env));

        let mut children = processes::children();
        // SAFETY: the child makes only calls that are safe after a fork, and never returns.
        let shepherd = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => unsafe { self.shepherd(&theirs, &argv, &env) },
            pid => pid,
        };
        drop(theirs);
        let mut pid = [0; 4];
        if let Err(error) = report.read_exact(&mut pid) {
            processes::signal(shepherd, Signal::KILL);
            return Err(error);
        }
        let main = i32::from_ne_bytes(pid);
        if main < 0 {
            return Err(io::Error::from_raw_os_error(-main));
        }
        let shepherd = system::adopts_orphans().then_some(shepherd);
        let tree = Tree { shepherd, main };
        children.add(tree, call);
        Ok((tree, Pipes(ours)))
    }

    fn pipe(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let ends = system::pipe()?;
        if self.account.is_foreign {
            // Only its owner can open it again as /dev/stdout.
            let _ = fchown(&ends.0, Some(self.account.uid), Some(self.account.gid));
        }
        Ok(ends)
    }

    /// `fds` are the command's three streams, then where to report its id or a negated errno.
    unsafe fn shepherd(
        &self,
        fds: &[OwnedFd; 4],
        argv: &[*const c_char],
        env: &[*const c_char],
    ) -> ! {
        // SAFETY: plain system calls on this process's own descriptors. No owner of one is dropped here.
        unsafe {
            for (number, fd) in (0..).zip(fds) {
                libc::dup2(fd.as_raw_fd(), number);
            }
            close_from(4);
            system::adopt_orphans();
            let main = if system::adopts_orphans() {
                libc::fork()
            } else {
                0
            };
            if main <= 0 {
                let report = if main == 0 { libc::setsid() } else { -errno() };
                libc::write(3, ptr::from_ref(&report).cast(), size_of_val(&report));
                if main == 0 {
                    libc::close(3);
                    self.exec(argv, env);
                }
                libc::_exit(0);
            }
            close_from(0);
            loop {
                let mut exited: libc::siginfo_t = mem::zeroed();
                let waited =
                    libc::waitid(libc::P_ALL, 0, &mut exited, libc::WEXITED | libc::WNOWAIT);
                if waited != 0 || exited.si_pid() == main {
                    libc::_exit(0);
                }
                libc::waitpid(exited.si_pid(), ptr::null_mut(), 0);
            }
        }
    }

    unsafe fn exec(&self, argv: &[*const c_char], env: &[*const c_char]) -> ! {
        if self.dies_first
            && let Ok(score) =
                rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())
        {
            let _ = rustix::io::write(score, b"1000");
        }
        if self.account.adopt().is_err() {
            self.fail(CANNOT_RUN, "cannot switch to the sandbox's user");
        }
        if process::chdir(self.cwd.as_c_str()).is_err() {
            self.fail(CANNOT_RUN, "cannot enter the folder to run in");
        }
        let mut reason = libc::ENOENT;
        // SAFETY: both arrays end in a null pointer, and the strings that they point to are alive.
        unsafe {
            for signal in 1..=64 {
                libc::signal(signal, libc::SIG_DFL);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
            for path in &self.candidates {
                libc::execve(path.as_ptr(), argv.as_ptr(), env.as_ptr());
                let error = errno();
                // A folder on the PATH that this user cannot search does not hold the program.
                if libc::access(path.as_ptr(), libc::F_OK) == 0 {
                    reason = error;
                    if !matches!(error, libc::EACCES | libc::ENOENT) {
                        break;
                    }
                }
            }
        }
        match reason {
            libc::ENOENT => self.fail(NOT_FOUND, "command not found"),
            libc::EACCES => self.fail(CANNOT_RUN, "permission denied"),
            libc::E2BIG => self.fail(CANNOT_RUN, "the arguments are too long; send them on stdin"),
            libc::ENOEXEC => self.fail(CANNOT_RUN, "not a program; a script must begin with #!"),
            _ => self.fail(CANNOT_RUN, "cannot be run"),
        }
    }

    fn fail(&self, code: c_int, reason: &str) -> ! {
        // SAFETY: each pointer comes with its slice's length.
        unsafe {
            for part in [self.argv[0].as_bytes(), b": ", reason.as_bytes(), b"\n"] {
                libc::write(2, part.as_ptr().cast(), part.len());
            }
            libc::_exit(code)
        }
    }
}

fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}
