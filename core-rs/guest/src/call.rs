//! A call that streams: its inbox, and its flow control.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::failure::{Failure, Outcome};
use crate::proto::{TunnelFrame, guest_frame::Body};
use crate::system::Bell;
use crate::{link, lock};

/// How far a sender may be ahead of its credit.
const WINDOW: usize = 1 << 20;
/// The window and the largest frame, twice over. A host that is further ahead has its call ended.
const MAX_UNCONSUMED: usize = 18 << 20;
/// How long a cancelled call waits for credit, since the host may have stopped reading it.
const PATIENCE_AFTER_CANCEL: Duration = Duration::from_secs(1);
/// macOS takes no timeout above 24 days. Every caller waits in a loop.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

static CALLS: Mutex<BTreeMap<u64, Arc<Call>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct State {
    /// What the host has streamed. Stdin is connection 0.
    pub inbox: VecDeque<TunnelFrame>,
    /// For a command, once its main process has been reaped.
    pub exit_code: Option<i32>,
    /// The stream has ended, so no credit or input will come.
    pub abandoned: bool,
    cancelled_at: Option<Instant>,
    overrun: bool,
    uncredited: usize,
    unconsumed: usize,
}

/// Served by one thread, which others wake through `update`.
pub struct Call {
    id: u64,
    state: Mutex<State>,
    bell: Bell,
}

pub fn find(id: u64) -> Option<Arc<Call>> {
    lock(&CALLS).get(&id).cloned()
}

pub fn abandon_all() {
    for call in lock(&CALLS).values() {
        call.update(|state| state.abandoned = true);
    }
}

impl Call {
    pub fn begin(id: u64) -> Outcome<Arc<Self>> {
        let bell = Bell::new().map_err(|error| Failure::io("begin", "a call", error))?;
        let state = Mutex::default();
        let call = Arc::new(Self { id, state, bell });
        lock(&CALLS).insert(id, call.clone());
        Ok(call)
    }

    pub fn end(&self, mut outcome: Outcome<Body>) {
        lock(&CALLS).remove(&self.id);
        if self.state().overrun {
            let message = "The host sent more data than it had credit for.";
            outcome = Err(Failure::bad_request(message));
        }
        link::answer(self.id, outcome);
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.bell.ring();
    }

    pub fn cancel(&self) {
        self.update(|state| state.cancelled_at = state.cancelled_at.or(Some(Instant::now())));
    }

    pub fn is_cancelled(&self) -> bool {
        self.state().cancelled_at.is_some()
    }

    pub fn add_credit(&self, bytes: u32) {
        self.update(|state| state.uncredited = state.uncredited.saturating_sub(bytes as usize));
    }

    pub fn deliver(&self, frame: TunnelFrame) {
        self.update(|state| {
            state.unconsumed += frame.data.len();
            if state.unconsumed <= MAX_UNCONSUMED {
                state.inbox.push_back(frame);
            } else {
                state.overrun = true;
                state.cancelled_at.get_or_insert_with(Instant::now);
            }
        });
    }

    /// Gives the host credit for data from the inbox.
    pub fn consumed(&self, bytes: usize) {
        if bytes > 0 {
            self.state().unconsumed -= bytes;
            link::send(self.id, Body::Credit(bytes as u32));
        }
    }

    pub fn has_credit(&self) -> bool {
        let state = self.state();
        state.uncredited < WINDOW || state.abandoned
    }

    /// Sends a frame that holds `bytes` of data, without waiting for credit.
    pub fn send(&self, body: Body, bytes: usize) {
        self.state().uncredited += bytes;
        link::send(self.id, body);
    }

    /// False if the call was cancelled and no credit came.
    pub fn wait_for_credit(&self) -> bool {
        while !self.has_credit() {
            let cancelled_at = self.state().cancelled_at;
            let deadline = cancelled_at.map(|at| at + PATIENCE_AFTER_CANCEL);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            self.wait(&[], deadline);
        }
        true
    }

    /// Sleeps until a descriptor is ready, the state is updated or the deadline passes.
    /// Returns which descriptors are ready.
    pub fn wait(&self, on: &[(BorrowedFd, PollFlags)], deadline: Option<Instant>) -> Vec<bool> {
        let mut polled: Vec<_> = on
            .iter()
            .map(|(fd, events)| PollFd::new(fd, *events))
            .collect();
        polled.push(PollFd::new(&self.bell, PollFlags::IN));
        let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left.min(LONGEST_WAIT)).ok());
        let _ = poll(&mut polled, timeout.as_ref());
        let mut ready: Vec<_> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready.pop() == Some(true) {
            self.bell.silence();
        }
        ready
    }
}
