//! Runs one command from start to exit.

mod capture;
pub mod memory;
pub mod processes;
mod spawn;

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;

use self::capture::Capture;
use self::processes::Tree;
use self::spawn::{Pipes, Program};
use crate::call::Call;
use crate::failure::{Failure, Outcome};
use crate::proto::{Exec, Exit, guest_frame::Body};
use crate::sandbox::Sandbox;

/// How long after a command's exit its pipes are still read, for a filter such as `> >(tee log)`.
const LINGER: Duration = Duration::from_millis(50);
const KILLED: i32 = 128 + libc::SIGKILL;

struct Running<'a> {
    call: &'a Call,
    tree: Tree,
    input: Input,
    captures: [Capture; 2],
    started: Instant,
    deadline: Option<Instant>,
}

pub fn serve(sandbox: &Sandbox, call: &Arc<Call>, request: Exec) {
    let memory_kills = || sandbox.memory.as_ref().map(|watch| watch.kills());
    let kills_before = memory_kills();
    let mut running = match Running::start(sandbox, call, request) {
        Ok(running) => running,
        Err(failure) => return call.end(Err(failure)),
    };
    let mut exit = running.wait();
    exit.out_of_memory = memory_kills() > kills_before;
    running.input.pipe = None;
    running.send_rest();
    // Blocks for good if the guest is ending: a command that it killed for that has no exit of its own.
    drop(processes::children());
    call.end(Ok(Body::Exit(exit)));
    running.discard_output();
}

impl<'a> Running<'a> {
    fn start(sandbox: &Sandbox, call: &'a Arc<Call>, request: Exec) -> Outcome<Self> {
        if request.timeout.is_some_and(f64::is_nan) {
            return Err(Failure::bad_request(
                "A command's timeout must be a number.",
            ));
        }
        let program = Program::new(sandbox, &request)?;
        let started = Instant::now();
        let (tree, Pipes([stdin, stdout, stderr])) = program
            .spawn(call)
            .map_err(|error| Failure::io("start", &request.argv[0], error))?;
        let deadline = request
            .timeout
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok())
            .and_then(|timeout| started.checked_add(timeout));
        Ok(Self {
            call,
            tree,
            input: Input {
                pipe: Some(stdin),
                written: 0,
            },
            captures: [
                Capture::new(stdout, false, request.output_limit),
                Capture::new(stderr, true, request.output_limit),
            ],
            started,
            deadline,
        })
    }

    /// Never waits for credit alone, so a host that does not read cannot put the timeout off.
    fn wait(&mut self) -> Exit {
        let mut timed_out = false;
        let code = loop {
            if let Some(code) = self.call.state().exit_code {
                break code;
            }
            timed_out = self.deadline.is_some_and(|at| Instant::now() >= at);
            if timed_out || self.call.is_cancelled() {
                processes::children().kill_tree(self.tree);
                break self.call.state().exit_code.unwrap_or(KILLED);
            }
            let input_waits = self.input.feed(self.call);
            self.pump(input_waits, self.deadline);
        };
        Exit {
            code,
            timed_out,
            out_of_memory: false,
            duration: self.started.elapsed().as_secs_f64(),
        }
    }

    /// Sleeps until there is something to do, and reads what output there is.
    fn pump(&mut self, input_waits: bool, deadline: Option<Instant>) {
        let (mut indices, mut polled) = (Vec::new(), Vec::new());
        for (index, capture) in self.captures.iter().enumerate() {
            if let Some(pipe) = capture.pipe_to_read(self.call) {
                indices.push(index);
                polled.push((pipe, PollFlags::IN));
            }
        }
        if let Some(pipe) = self.input.pipe.as_ref().filter(|_| input_waits) {
            polled.push((pipe.as_fd(), PollFlags::OUT));
        }
        for (ready, index) in self.call.wait(&polled, deadline).into_iter().zip(indices) {
            if ready && self.captures[index].pipe_to_read(self.call).is_some() {
                self.captures[index].read(self.call);
            }
        }
    }

    fn has_open_pipes(&self) -> bool {
        self.captures.iter().any(Capture::is_open)
    }

    fn send_rest(&mut self) {
        for capture in &mut self.captures {
            capture.read_backlog(self.call);
        }
        let deadline = Instant::now() + LINGER;
        while self.has_open_pipes() && Instant::now() < deadline {
            self.pump(false, Some(deadline));
        }
        for capture in &mut self.captures {
            capture.finish(self.call);
        }
    }

    /// What the command left running would die of SIGPIPE if its pipes were closed.
    fn discard_output(mut self) {
        while self.has_open_pipes() {
            self.pump(false, None);
        }
    }
}

struct Input {
    pipe: Option<File>,
    /// How much of the inbox's first frame has been written.
    written: usize,
}

impl Input {
    /// Writes what fits, and returns whether more is waiting. Input that nobody reads is dropped.
    fn feed(&mut self, call: &Call) -> bool {
        let mut state = call.state();
        let mut consumed = 0;
        while let Some(frame) = state.inbox.front() {
            let rest = &frame.data[self.written..];
            match self.pipe.as_mut().filter(|_| !rest.is_empty()) {
                Some(pipe) => match pipe.write(rest) {
                    Ok(count) => self.written += count,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => self.pipe = None,
                },
                None => {
                    if frame.end {
                        self.pipe = None;
                    }
                    consumed += frame.data.len();
                    self.written = 0;
                    state.inbox.pop_front();
                }
            }
        }
        let waits = !state.inbox.is_empty();
        if state.abandoned && !waits {
            self.pipe = None;
        }
        drop(state);
        call.consumed(consumed);
        waits
    }
}
