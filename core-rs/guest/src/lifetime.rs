//! When the guest ends, and what it does then: the dead-man switch.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, ptr};

use rustix::fs::Mode;
use rustix::process::{self, Signal};

use crate::exec::processes;
use crate::{call, files, lock, system};

/// Why the guest exits, as its exit code.
#[derive(Clone, Copy)]
pub enum Ending {
    Expected = 0,
    Bug = 1,
    MalformedFrame = 3,
    LeaseRanOut = 4,
}

struct Terms {
    lease: Duration,
    stream_end: Option<Ending>,
    kept_until: Option<SystemTime>,
    remove_on_exit: Option<PathBuf>,
}

static TERMS: Mutex<Terms> = Mutex::new(Terms {
    // Until Start names one.
    lease: Duration::from_secs(120),
    stream_end: None,
    kept_until: None,
    remove_on_exit: None,
});
static HEARD: AtomicBool = AtomicBool::new(false);
static PANICKED: AtomicBool = AtomicBool::new(false);

/// Must run before any other thread starts, since threads inherit the signal mask.
pub fn prepare() {
    // SAFETY: the set is filled before use, and no handler is installed.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, ptr::null_mut());
    }
    process::umask(Mode::from(0o022));
    system::prepare();
    // A call whose thread has died would never be answered.
    std::panic::set_hook(Box::new(|panic| {
        complain(&format!("Please report this bug: {panic}"));
        PANICKED.store(true, Ordering::Relaxed);
        wake();
    }));
}

pub fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "proveout-guest: {message}");
}

pub fn renew_lease() {
    HEARD.store(true, Ordering::Relaxed);
}

pub fn set_terms(lease: Duration, remove_on_exit: Option<PathBuf>) {
    let mut terms = lock(&TERMS);
    terms.lease = lease;
    terms.remove_on_exit = remove_on_exit;
    wake();
}

pub fn keep_until(expiry: SystemTime) {
    lock(&TERMS).kept_until = Some(expiry);
    wake();
}

pub fn stream_ended(ending: Ending) {
    lock(&TERMS).stream_end.get_or_insert(ending);
    wake();
    call::abandon_all();
}

fn wake() {
    let _ = process::kill_process(process::getpid(), Signal::USR1);
}

/// Reaps children until it is time to go.
pub fn watch() -> ! {
    let mut silence = Duration::ZERO;
    let mut last_look = Instant::now();
    loop {
        let tick =
            (lock(&TERMS).lease / 8).clamp(Duration::from_millis(10), Duration::from_secs(1));
        if told_to_stop_within(tick) {
            exit(Ending::Expected);
        }
        if PANICKED.load(Ordering::Relaxed) {
            exit(Ending::Bug);
        }
        processes::children().reap();

        // A long gap means that the machine was suspended, and the host with it. That is not silence.
        let now = Instant::now();
        silence += (now - mem::replace(&mut last_look, now)).min(tick * 2);
        if HEARD.swap(false, Ordering::Relaxed) {
            silence = Duration::ZERO;
        }
        if let Some(ending) = due(silence) {
            exit(ending);
        }
    }
}

fn due(silence: Duration) -> Option<Ending> {
    let terms = lock(&TERMS);
    match terms.kept_until {
        Some(expiry) => (SystemTime::now() >= expiry).then_some(Ending::Expected),
        None => (terms.stream_end).or((silence > terms.lease).then_some(Ending::LeaseRanOut)),
    }
}

/// Sleeps until a signal comes. True for a SIGTERM that none of the sandbox's own processes sent.
fn told_to_stop_within(tick: Duration) -> bool {
    system::wait_for_signal(tick).is_some_and(|sender| !processes::children().is_in_sandbox(sender))
}

fn exit(ending: Ending) -> ! {
    // Never unlocked, so nothing new can start.
    let mut children = processes::children();
    children.kill_all();
    let folder = lock(&TERMS).remove_on_exit.take();
    if let Some(folder) = folder {
        files::remove_for_good(&folder);
    }
    if matches!(ending, Ending::LeaseRanOut) {
        complain("The host was silent for longer than the lease, so the sandbox ends.");
    }
    std::process::exit(ending as i32)
}
