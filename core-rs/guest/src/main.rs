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
#[cfg(target_os = "linux")]
mod firewall;
mod ledger;
mod lifetime;
mod lines;
mod link;
mod sandbox;
mod socket;
mod supervisor;
mod system;
mod tunnel;

#[allow(dead_code, clippy::all)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/proveout.v1.rs"));
}

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use exec::memory::Scope;

const USAGE: &str =
    "Usage: proveout-guest serve [--text] [--watch-memory|--watch-machine] [--socket NAME]
       proveout-guest relay|wait NAME
       proveout-guest supervise FOLDER PROGRAM [ARGUMENT...]

proveout starts this program inside a sandbox and talks to it over stdin and stdout.
  --text           Frames travel as numbered lines of base64.
  --watch-memory   The sandbox has a cgroup of its own: report when its memory runs out.
  --watch-machine  The same, where the sandbox is a whole machine.
  --socket NAME    Talk over the first connection to this abstract unix socket instead.
`relay` joins its own stdin and stdout to that socket. `wait` ends when that guest does.
`supervise` runs on the host: it starts a sandbox's program, and deletes its folder afterwards.";

#[derive(Clone, Copy, Default)]
struct Options {
    text: bool,
    watch: Option<Scope>,
}

/// The options of `serve`, and the name of its socket.
fn parse_options(arguments: &[&str]) -> Option<(Options, Option<String>)> {
    let (mut options, mut socket) = (Options::default(), None);
    let mut arguments = arguments.iter();
    while let Some(&argument) = arguments.next() {
        match argument {
            "--text" => options.text = true,
            "--watch-memory" => options.watch = Some(Scope::Cgroup),
            "--watch-machine" => options.watch = Some(Scope::Machine),
            "--socket" => socket = Some(arguments.next()?.to_string()),
            _ => return None,
        }
    }
    Some((options, socket))
}

/// Locks even after a panic elsewhere, so that the guest can always clean up.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn serve(options: Options, socket: Option<String>) -> ! {
    lifetime::prepare();
    std::thread::spawn(move || {
        if let Some(Err(error)) = socket.as_deref().map(socket::accept) {
            lifetime::complain(&format!("Its socket failed: {error}."));
            return lifetime::stream_ended(lifetime::Ending::Bug);
        }
        link::open(options.text);
        dispatch::serve(options)
    });
    lifetime::watch()
}

fn usage() -> ExitCode {
    eprintln!("{USAGE}");
    ExitCode::from(2)
}

fn main() -> ExitCode {
    let given: Vec<_> = std::env::args_os().skip(1).collect();
    if let [verb, folder, program, arguments @ ..] = given.as_slice()
        && verb == "supervise"
    {
        return supervisor::supervise(folder.as_ref(), program, arguments);
    }
    let arguments: Option<Vec<_>> = given.iter().map(|argument| argument.to_str()).collect();
    let outcome = match arguments.as_deref() {
        Some(["serve", rest @ ..]) => match parse_options(rest) {
            Some((options, socket)) => serve(options, socket),
            None => return usage(),
        },
        Some(["relay", name]) => socket::relay(name),
        Some(["wait", name]) => socket::wait(name),
        _ => return usage(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            lifetime::complain(&format!("The guest cannot be reached: {error}."));
            ExitCode::FAILURE
        }
    }
}
