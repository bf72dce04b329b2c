//! Gives each of the host's frames to the code that serves it.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, SystemTime};

use crate::call::{self, Call};
use crate::exec::{self, processes};
use crate::failure::{Failure, Outcome};
use crate::lifetime::{self, Ending};
use crate::proto::guest_frame::Body as Answer;
use crate::proto::host_frame::Body as Request;
use crate::proto::{Done, HostFrame, Keep, Start, Stdin, TunnelFrame};
use crate::sandbox::Sandbox;
use crate::{Options, files, ledger, link, tunnel};

pub const DONE: Answer = Answer::Done(Done {});
const QUEUED_FILE_CALLS: usize = 4;

type FileCall = Box<dyn FnOnce() -> Outcome<Answer> + Send>;

struct Dispatcher {
    options: Options,
    sandbox: Option<&'static Sandbox>,
    /// File calls run one at a time, so that the pieces of a file land in the order sent.
    file_calls: Option<SyncSender<(u64, FileCall)>>,
}

pub fn serve(options: Options) {
    let mut dispatcher = Dispatcher {
        options,
        sandbox: None,
        file_calls: None,
    };
    let error = link::receive(options.text, |HostFrame { id, body }| {
        if let Err(failure) = dispatcher.dispatch(id, body) {
            link::answer(id, Err(failure));
        }
    });
    if error.kind() == ErrorKind::InvalidData {
        lifetime::complain(&format!("The host's stream is malformed: {error}."));
        lifetime::stream_ended(Ending::MalformedFrame);
    } else {
        lifetime::stream_ended(Ending::Expected);
    }
}

impl Dispatcher {
    fn dispatch(&mut self, id: u64, request: Option<Request>) -> Outcome<()> {
        let unknown = "The guest does not know this request. It may be older than the broker.";
        // A frame for a call that has ended crossed the call's last frame on the way.
        match (
            request.ok_or(Failure::bad_request(unknown))?,
            call::find(id),
        ) {
            (Request::Ping(_), _) => {}
            (Request::Credit(bytes), Some(call)) => call.add_credit(bytes),
            (Request::Cancel(_), Some(call)) => call.cancel(),
            (Request::Stdin(stdin), Some(call)) => call.deliver(as_frame(stdin)),
            (Request::Tunnel(frame), Some(call)) => call.deliver(frame),
            (
                Request::Credit(_) | Request::Cancel(_) | Request::Stdin(_) | Request::Tunnel(_),
                None,
            ) => {}
            // The id is in use, and may be answered only once.
            (_, Some(call)) => call.cancel(),
            (Request::Start(start), None) => self.start(id, start)?,
            (Request::Keep(keep), None) => link::answer(id, keep_for(keep)),
            // Needs no new thread, since a fork bomb may have left room for none.
            (Request::KillAll(_), None) => link::answer(id, kill_all()),
            (Request::OpenTunnel(_), None) => {
                stream(id, |call| call.end(tunnel::serve(call, None)))?;
            }
            (Request::Listen(listen), None) => {
                stream(id, move |call| call.end(tunnel::serve(call, Some(listen))))?;
            }
            (Request::Exec(mut request), None) => {
                let sandbox = self.sandbox()?;
                let call = Call::begin(id)?;
                call.deliver(as_frame(Stdin {
                    data: std::mem::take(&mut request.stdin),
                    end: !request.open_stdin,
                }));
                spawn(call, move |call| exec::serve(sandbox, call, request));
            }
            (Request::WriteFiles(request), None) => {
                self.queue(id, move |sandbox| files::write(sandbox, request))?;
            }
            (Request::ReadFiles(request), None) => {
                self.queue(id, move |sandbox| files::read(sandbox, request))?;
            }
            (Request::ListFiles(request), None) => {
                self.queue(id, move |sandbox| files::list(sandbox, request))?;
            }
            (Request::Snapshot(request), None) => {
                let sandbox = self.sandbox()?;
                stream(id, |call| call.end(ledger::snapshot(sandbox, request)))?;
            }
            (Request::Diff(_), None) => stream(id, |call| call.end(ledger::diff(call)))?,
        }
        Ok(())
    }

    fn start(&mut self, id: u64, start: Start) -> Outcome<()> {
        if self.sandbox.is_some() {
            return Err(Failure::bad_request("The guest was already started."));
        }
        let sandbox = Sandbox::start(start, self.options.watch)?;
        link::answer(id, Ok(Answer::Ready(sandbox.ready())));
        self.sandbox = Some(Box::leak(Box::new(sandbox)));
        Ok(())
    }

    fn sandbox(&self) -> Outcome<&'static Sandbox> {
        let message = "The guest has not been started: Start must come first.";
        self.sandbox.ok_or_else(|| Failure::bad_request(message))
    }

    fn queue(
        &mut self,
        id: u64,
        work: impl FnOnce(&Sandbox) -> Outcome<Answer> + Send + 'static,
    ) -> Outcome<()> {
        let sandbox = self.sandbox()?;
        let file_calls = match &self.file_calls {
            Some(file_calls) => file_calls,
            None => self.file_calls.insert(serve_file_calls(sandbox)?),
        };
        let _ = file_calls.send((id, Box::new(move || work(sandbox))));
        Ok(())
    }
}

fn serve_file_calls(sandbox: &'static Sandbox) -> Outcome<SyncSender<(u64, FileCall)>> {
    let (sender, receiver) = sync_channel::<(u64, FileCall)>(QUEUED_FILE_CALLS);
    let serve = move || {
        for (id, work) in receiver {
            link::answer(id, sandbox.user.adopt_for_files().and_then(|()| work()));
        }
    };
    let spawned = thread::Builder::new().spawn(serve);
    spawned.map_err(|error| Failure::io("start", "a thread", error))?;
    Ok(sender)
}

fn stream(id: u64, serve: impl FnOnce(&Arc<Call>) + Send + 'static) -> Outcome<()> {
    Call::begin(id).map(|call| spawn(call, serve))
}

fn spawn(call: Arc<Call>, serve: impl FnOnce(&Arc<Call>) + Send + 'static) {
    let served = call.clone();
    if let Err(error) = thread::Builder::new().spawn(move || serve(&served)) {
        call.end(Err(Failure::io("start", "a thread", error)));
    }
}

fn as_frame(Stdin { data, end }: Stdin) -> TunnelFrame {
    TunnelFrame {
        data,
        end,
        ..TunnelFrame::default()
    }
}

fn keep_for(Keep { seconds }: Keep) -> Outcome<Answer> {
    let expiry = Duration::try_from_secs_f64(seconds)
        .ok()
        .and_then(|duration| SystemTime::now().checked_add(duration))
        .ok_or_else(|| {
            Failure::bad_request(format!("A sandbox cannot be kept for {seconds} seconds."))
        })?;
    lifetime::keep_until(expiry);
    Ok(DONE)
}

fn kill_all() -> Outcome<Answer> {
    if processes::children().kill_all() {
        return Ok(DONE);
    }
    let message = "Some processes in the sandbox could not be killed. \
        They belong to another user, or are stuck in the kernel.";
    Err(Failure::new("io-error", message))
}
