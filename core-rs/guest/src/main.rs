//! The program that proveout puts into every sandbox. `guest.proto` is its contract.
//!
//! The main thread keeps the dead-man switch and reaps children, one thread reads the host's frames,
//! and each call that streams has a thread of its own.

mod accounts;
mod call;
#[cfg(target_os = "linux")]
mod confinement;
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
    "Usage: proveout-guest serve [--text] [--watch-memory|--watch-machine] [--socket NAME] [--listener FD]...
       proveout-guest confine [RULE VALUE]... -- serve|PROGRAM [ARGUMENT...]
       proveout-guest relay|wait NAME
       proveout-guest supervise FOLDER PROGRAM [ARGUMENT...]

proveout starts this program inside a sandbox and talks to it over stdin and stdout.
  --text           Frames travel as numbered lines of base64.
  --watch-memory   The sandbox has a cgroup of its own: report when its memory runs out.
  --watch-machine  The same, where the sandbox is a whole machine.
  --socket NAME    Talk over the first connection to this abstract unix socket instead.
  --listener FD    Tunnels use only these listening sockets, which it has inherited.
`confine` serves, or runs a program, under Landlock. Nothing is open to it but what a rule names:
  --read PATH      May be read and run.
  --device PATH    May be read and written.
  --unlisted PATH  Files may be made and used in this folder, but it cannot be listed.
  --own PATH       A folder of its own.
  --reach PORT     A port of the host's loopback.
  --landlock N     Uses no more than this version of Landlock has.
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
            "--listener" => tunnel::inherit(arguments.next()?.parse().ok()?),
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

#[cfg(target_os = "linux")]
fn confine(arguments: &[std::ffi::OsString]) -> ExitCode {
    let Some((rules, [program, arguments @ ..])) = confinement::Rules::parse(arguments) else {
        return usage();
    };
    let is_serving = program == "serve";
    if is_serving {
        lifetime::prepare();
    } else {
        system::prepare();
        supervisor::outlive_signals();
    }
    match confinement::confine(rules) {
        Ok(()) if is_serving => serve(Options::default(), None),
        Ok(()) => ExitCode::from(supervisor::run(program, arguments) as u8),
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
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
    #[cfg(target_os = "linux")]
    if let [verb, arguments @ ..] = given.as_slice()
        && verb == "confine"
    {
        return confine(arguments);
    }
    let arguments: Option<Vec<_>> = given.iter().map(|argument| argument.to_str()).collect();
    let outcome = match arguments.as_deref() {
        Some(["serve", rest @ ..]) => match parse_options(rest) {
            Some((options, socket)) => {
                lifetime::prepare();
                serve(options, socket)
            }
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
