//! The program that proveout puts into every sandbox. `guest.proto` is its contract.
//!
//! The main thread keeps the dead-man switch and reaps children, one thread reads the host's frames,
//! and each call that streams has a thread of its own.

mod accounts;
mod call;
mod dispatch;
mod exec;
mod failure;
mod files;
mod ledger;
mod lifetime;
mod link;
mod sandbox;
mod tunnel;

#[allow(dead_code, clippy::all)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/proveout.v1.rs"));
}

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

const USAGE: &str = "Usage: proveout-guest serve [--text] [--watch-memory]

proveout starts this program inside a sandbox and talks to it over stdin and stdout.
  --text          Frames travel as lines of base64.
  --watch-memory  The sandbox has a cgroup of its own: report when its memory runs out.";

#[derive(Clone, Copy, Default)]
struct Options {
    text: bool,
    watch_memory: bool,
}

fn parse_options() -> Option<Options> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != "serve" {
        return None;
    }
    let mut options = Options::default();
    for argument in arguments {
        match argument.to_str()? {
            "--text" => options.text = true,
            "--watch-memory" => options.watch_memory = true,
            _ => return None,
        }
    }
    Some(options)
}

/// Locks even after a panic elsewhere, so that the guest can always clean up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn main() -> ExitCode {
    let Some(options) = parse_options() else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    lifetime::prepare();
    link::open(options.text);
    std::thread::spawn(move || dispatch::serve(options));
    lifetime::watch()
}
