//! The guest's descendants: reaping them, finding them and killing them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::call::Call;
use crate::lock;
use crate::system::{Process, table};

const TREE_PATIENCE: Duration = Duration::from_secs(2);
const SANDBOX_PATIENCE: Duration = Duration::from_secs(10);

/// A command's processes. `main` leads a session, and `shepherd`, its parent, adopts its orphans.
#[derive(Clone, Copy)]
pub struct Tree {
    pub shepherd: Option<i32>,
    pub main: i32,
}

/// While this is locked nothing is reaped, so the ids of the guest's children stay theirs.
pub struct Children {
    shepherds: BTreeSet<i32>,
    mains: BTreeMap<i32, Arc<Call>>,
    /// Those of commands without a shepherd, whose orphans nothing else marks.
    sessions: BTreeSet<i32>,
}

static CHILDREN: Mutex<Children> = Mutex::new(Children {
    shepherds: BTreeSet::new(),
    mains: BTreeMap::new(),
    sessions: BTreeSet::new(),
});

pub fn children() -> MutexGuard<'static, Children> {
    lock(&CHILDREN)
}

impl Children {
    pub fn add(&mut self, tree: Tree, call: &Arc<Call>) {
        crate::ledger::note_activity();
        match tree.shepherd {
            Some(shepherd) => self.shepherds.insert(shepherd),
            None => self.sessions.insert(tree.main),
        };
        self.mains.insert(tree.main, call.clone());
    }

    /// Returns whether any process is left.
    pub fn reap(&mut self) -> bool {
        let has_children = self.reap_children();
        self.forget_ended_sessions();
        has_children || !self.sessions.is_empty()
    }

    /// Once a session is empty its id may go to a stranger, who then leads it.
    fn forget_ended_sessions(&mut self) {
        if self.sessions.iter().all(|id| self.mains.contains_key(id)) {
            return;
        }
        let alive: Vec<_> = table::all().filter(|process| !process.is_dead).collect();
        self.sessions.retain(|id| {
            let has_members =
                || group_exists(*id) || alive.iter().any(|process| process.session == *id);
            let is_taken = || alive.iter().any(|process| process.pid == *id);
            self.mains.contains_key(id) || (has_members() && !is_taken())
        });
    }

    fn reap_children(&mut self) -> bool {
        loop {
            let (pid, status) = match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) => (pid.as_raw_nonzero().get(), status),
                Ok(None) => return true,
                Err(error) => return error != Errno::CHILD,
            };
            let signalled = status.terminating_signal().map(|signal| 128 + signal);
            if let Some(code) = status.exit_status().or(signalled) {
                self.shepherds.remove(&pid);
                if let Some(call) = self.mains.remove(&pid) {
                    call.update(|state| state.exit_code = Some(code));
                }
            } else if self.shepherds.contains(&pid) {
                // Stopped by a command, it would never pass its own command's exit on.
                signal(pid, Signal::CONT);
            }
        }
    }

    pub fn kill_tree(&mut self, tree: Tree) {
        if !self.mains.contains_key(&tree.main) {
            return;
        }
        let shepherd = tree.shepherd.filter(|pid| self.shepherds.contains(pid));
        // It would exit with the main process, and hand the rest to the guest among everyone else's.
        shepherd.inspect(|&pid| signal(pid, Signal::STOP));
        // If a command has killed the shepherd, the session is what still marks the tree.
        kill_until_dead(shepherd, tree.main);
        kill_group(tree.main);
        shepherd.inspect(|&pid| signal(pid, Signal::KILL));
        self.reap();
    }

    /// Returns whether all are dead.
    pub fn kill_all(&mut self) -> bool {
        let deadline = Instant::now() + SANDBOX_PATIENCE;
        let own = own_pid();
        loop {
            if own == 1 {
                // SAFETY: takes no pointers. From a namespace's first process it reaches that namespace only.
                unsafe { libc::kill(-1, libc::SIGKILL) };
            }
            if !self.reap() {
                return true;
            }
            if Instant::now() >= deadline {
                return false;
            }
            if own != 1 {
                kill_once(Some(own), &self.sessions);
                let leaders = self.mains.keys().chain(&self.sessions);
                leaders.for_each(|&main| kill_group(main));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Whether a signal's sender is one of the sandbox's own. One outside the PID namespace has the id 0.
    pub fn is_in_sandbox(&self, sender: i32) -> bool {
        let own = own_pid();
        if own == 1 {
            return sender != 0;
        }
        descends_from(sender, own)
            || table::read(sender).is_some_and(|sender| self.sessions.contains(&sender.session))
    }
}

/// The orphans that the system has adopted where the guest cannot. Any may be one of the sandbox's.
pub fn strays() -> BTreeSet<i32> {
    if crate::system::adopts_orphans() || own_pid() == 1 {
        return BTreeSet::new();
    }
    let orphans = table::all().filter(|process| process.parent == 1 && !process.is_dead);
    orphans.map(|process| process.pid).collect()
}

pub fn descends_from(pid: i32, ancestor: i32) -> bool {
    let parent = |&pid: &i32| table::read(pid).map(|process| process.parent);
    std::iter::successors(Some(pid), parent).any(|pid| pid == ancestor)
}

fn kill(process: &Process) {
    // SAFETY: takes no pointers.
    let own_session = unsafe { libc::getsid(0) };
    // A whole group dies at once, however fast it forks. The guest's own session has strangers in it.
    if process.session != own_session {
        kill_group(process.group);
    }
    signal(process.pid, Signal::KILL);
}

fn own_pid() -> i32 {
    std::process::id() as i32
}

/// Kills a subreaper's children, the sessions' members, and their descendants. Returns them as it found them.
fn kill_once(subreaper: Option<i32>, sessions: &BTreeSet<i32>) -> Vec<Process> {
    if !table::is_ours() {
        return Vec::new();
    }
    subreaper.inspect(|&subreaper| kill_newest(subreaper));
    let mut found = Vec::new();
    let mut by_parent: HashMap<i32, Vec<Process>> = HashMap::new();
    for process in table::all() {
        if Some(process.parent) == subreaper || sessions.contains(&process.session) {
            found.push(process);
        } else {
            by_parent.entry(process.parent).or_default().push(process);
        }
    }
    let mut next = 0;
    while let Some(process) = found.get(next) {
        kill(process);
        found.extend(by_parent.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// A process that keeps forking and exiting has moved on before a look through /proc is over.
/// But it always has one of the ids that were given out last.
fn kill_newest(subreaper: i32) {
    for process in table::newest() {
        if descends_from(process.parent, subreaper) {
            kill(&process);
        }
    }
}

/// Done when two looks agree, since a process that forks and exits can slip through one.
fn kill_until_dead(subreaper: Option<i32>, session: i32) {
    let deadline = Instant::now() + TREE_PATIENCE;
    let mut before = Vec::new();
    loop {
        let found = kill_once(subreaper, &[session].into());
        let all_dead = found.iter().all(|process| process.is_dead);
        if (all_dead && found == before) || (!before.is_empty() && Instant::now() >= deadline) {
            return;
        }
        before = found;
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn signal(pid: i32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.max(0)) {
        let _ = process::kill_process(pid, signal);
    }
}

/// Unlike a look through the table, this cannot miss a process that keeps forking and exiting.
fn group_exists(group: i32) -> bool {
    Pid::from_raw(group).is_some_and(|group| process::test_kill_process_group(group).is_ok())
}

fn kill_group(group: i32) {
    // To the kernel, group 1 means every process.
    if let Some(group) = Pid::from_raw(group.max(0)).filter(|group| !group.is_init()) {
        let _ = process::kill_process_group(group, Signal::KILL);
    }
}
