//! One snapshot: brings the recorded tree up to date, and notes what differs.
//!
//! A file is read again only if its stamp changed or had not settled, and a folder listed again likewise.
//! Everything is opened through its parent's descriptor, so no symlink is ever followed.

mod changes;
mod content;

use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use rustix::fs::{self, Access, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use crate::attribution::Change;
use crate::copies::Copies;
use crate::excludes::Excludes;
use crate::limits::{Limits, Shown, Unavailable};
use crate::system::listing;
use crate::tree::{Folder, Node, Obstacle, Stamp, file_clock, join};

/// With fewer entries, threads cost more than they save.
const WORTH_THREADS: usize = 400;
const MAX_THREADS: usize = 8;

/// Whether anything changed.
type Scanned = Result<bool, Unavailable>;

pub(crate) struct Found {
    pub changes: Vec<Change>,
    pub entries: usize,
    /// A digest of their unusual attributes.
    pub attributes: u64,
    /// Empty outside a turn.
    pub stamps: Vec<(Vec<u8>, Stamp)>,
}

pub(crate) struct Scan<'a> {
    excludes: &'a Excludes,
    limits: &'a Limits,
    copies: &'a Copies,
    began: i64,
    /// None if the changes are credited to nobody.
    changes: Option<Mutex<Vec<Change>>>,
    copied_before: u64,
    entries: AtomicUsize,
    expected_entries: usize,
    bytes_read: AtomicU64,
    /// The users and groups that new files belong to: the guest's, and the work directory's.
    usual_owners: [(u32, u32); 2],
    attributes: AtomicU64,
    stamps: Mutex<Vec<(Vec<u8>, Stamp)>>,
    /// Milliseconds until the stamps of opaque files have settled.
    unsettled: AtomicU64,
    threads: OnceLock<Option<ThreadPool>>,
}

/// A name in an open folder.
#[derive(Clone, Copy)]
struct Place<'a> {
    parent: BorrowedFd<'a>,
    parent_path: &'a [u8],
    name: &'a CStr,
    /// 0 for the work directory, whose name is its whole path.
    depth: usize,
}

impl Place<'_> {
    fn path(&self) -> Vec<u8> {
        match self.depth {
            0 => Vec::new(),
            _ => join(self.parent_path, self.name.to_bytes()),
        }
    }

    fn open(&self, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let always = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        fs::openat(self.parent, self.name, flags | always, Mode::empty())
    }
}

impl<'a> Scan<'a> {
    pub fn new(
        excludes: &'a Excludes,
        limits: &'a Limits,
        copies: &'a Copies,
        is_turn: bool,
    ) -> Self {
        Self {
            excludes,
            limits,
            copies,
            began: file_clock(),
            changes: is_turn.then(Mutex::default),
            copied_before: copies.used(),
            entries: AtomicUsize::new(0),
            expected_entries: 0,
            bytes_read: AtomicU64::new(0),
            usual_owners: [(geteuid().as_raw(), getegid().as_raw()); 2],
            attributes: AtomicU64::new(0),
            stamps: Mutex::default(),
            unsettled: AtomicU64::new(0),
            threads: OnceLock::new(),
        }
    }

    pub fn run(
        mut self,
        workdir: &Path,
        tree: &mut Folder,
        expected_entries: usize,
    ) -> Result<Found, Unavailable> {
        self.expected_entries = expected_entries;
        let name = CString::new(workdir.as_os_str().as_bytes());
        let place = Place {
            parent: CWD,
            parent_path: b"",
            name: &name.map_err(|error| Unavailable::unreadable(b"", error))?,
            depth: 0,
        };
        if let Ok(stat) = fs::stat(workdir) {
            self.usual_owners[1] = (stat.st_uid, stat.st_gid);
            self.note_attributes(place, &stat);
        }
        match open_folder(place) {
            Ok((fd, stamp)) => drop(self.folder(place, fd, stamp, tree)?),
            Err(Errno::NOENT) => drop(self.forget(b"", Node::Folder(mem::take(tree).into()))?),
            Err(error) => return Err(Unavailable::unreadable(b"", error)),
        }
        std::thread::sleep(Duration::from_millis(self.unsettled.into_inner()));
        let changes = self.changes.and_then(|changes| changes.into_inner().ok());
        Ok(Found {
            changes: changes.unwrap_or_default(),
            entries: self.entries.into_inner(),
            attributes: self.attributes.into_inner(),
            stamps: self.stamps.into_inner().unwrap_or_default(),
        })
    }

    /// Adds an entry to the digest if it would not come out like this when made from a record.
    fn note_attributes(&self, place: Place, stat: &Stat) {
        let stamp = Stamp::of(stat);
        let (is_plain, mode) = match stamp.kind() {
            FileType::RegularFile | FileType::Symlink => (stat.st_nlink == 1, 0),
            FileType::Directory => (stamp.mode & 0o7777 == 0o755, stamp.mode),
            _ => (false, stamp.mode),
        };
        let owners = self.usual_owners;
        let has_usual_owner = owners.iter().any(|(user, _)| *user == stat.st_uid)
            && owners.iter().any(|(_, group)| *group == stat.st_gid);
        if !(is_plain && has_usual_owner) {
            let mut hasher = DefaultHasher::new();
            (place.path(), is_plain, mode, stat.st_uid, stat.st_gid).hash(&mut hasher);
            // To make an edit again would part a file from its hard links.
            (!is_plain && mode == 0)
                .then_some(stamp.ctime)
                .hash(&mut hasher);
            self.attributes.fetch_add(hasher.finish(), Relaxed);
        }
    }

    fn entry(&self, place: Place, node: &mut Node) -> Scanned {
        let scanned =
            fs::statat(place.parent, place.name, AtFlags::SYMLINK_NOFOLLOW).and_then(|stat| {
                self.note_attributes(place, &stat);
                let stamp = Stamp::of(&stat);
                if self.changes.is_some() {
                    let met = (place.path(), stamp);
                    self.stamps.lock().expect("a push does not panic").push(met);
                }
                match (stamp.kind(), &*node) {
                    (_, Node::File(_, Some(known)) | Node::Opaque(known, _)) if *known == stamp => {
                        Ok(Ok(false))
                    }
                    (FileType::Directory, _) => self.subfolder(place, stamp, node),
                    (FileType::RegularFile | FileType::Symlink, _) => self.file(place, stamp, node),
                    _ => Err(Errno::NOENT),
                }
            });
        match scanned {
            Ok(scanned) => scanned,
            // It was removed or replaced just now. What took its place belongs to the next snapshot.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO) => {
                self.forget(&place.path(), mem::take(node))
            }
            Err(error) => Err(Unavailable::unreadable(&place.path(), error)),
        }
    }

    fn subfolder(&self, place: Place, seen: Stamp, node: &mut Node) -> rustix::io::Result<Scanned> {
        let is_closed =
            || fs::accessat(place.parent, place.name, Access::EXEC_OK, AtFlags::empty()).is_err();
        let (fd, stamp) = match open_folder(place) {
            // Nothing in it can change unless its mode does. That is not so if it can be entered.
            Err(Errno::ACCESS) if is_closed() => {
                return Ok(self.opaque(place, seen, Obstacle::Forbidden, node));
            }
            opened => opened?,
        };
        if let Node::Folder(folder) = node {
            return Ok(self.folder(place, fd, stamp, folder));
        }
        let mut folder = Box::default();
        let scanned = self.folder(place, fd, stamp, &mut folder);
        let replaced = mem::replace(node, Node::Folder(folder));
        Ok(scanned
            .and_then(|_| self.forget(&place.path(), replaced))
            .map(|_| true))
    }

    fn folder(&self, place: Place, fd: OwnedFd, stamp: Stamp, folder: &mut Folder) -> Scanned {
        let path = place.path();
        if place.depth > self.limits.depth {
            let (path, limit) = (Shown(&path), self.limits.depth);
            return Err(Unavailable::past_limit(format!(
                "{path} is more than {limit} folders deep."
            )));
        }
        let mut changed = false;
        if folder.stamp != Some(stamp) {
            changed = self.list(fd.as_fd(), &path, folder)?;
            folder.stamp = Some(stamp).filter(|stamp| stamp.is_settled(self.began));
        }
        let count = folder.entries.len();
        self.check_entries(self.entries.fetch_add(count, Relaxed) + count)?;
        changed |= self.for_each(&mut folder.entries, |(name, node)| {
            let inner = Place {
                parent: fd.as_fd(),
                parent_path: &path,
                name,
                depth: place.depth + 1,
            };
            self.entry(inner, node)
        })?;
        if changed {
            folder.update_digest();
        }
        Ok(changed)
    }

    fn check_entries(&self, count: usize) -> Result<(), Unavailable> {
        let limit = self.limits.entries;
        if count <= limit {
            return Ok(());
        }
        let what = format!("The work directory holds more than {limit} files and folders.");
        Err(Unavailable::past_limit(what))
    }

    /// Makes the folder's names the present ones, and keeps what is known about each.
    fn list(&self, fd: BorrowedFd, path: &[u8], folder: &mut Folder) -> Scanned {
        let mut names = Vec::new();
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut listing = listing(fd, buffer.spare_capacity_mut())
            .map_err(|error| Unavailable::unreadable(path, error))?;
        #[allow(clippy::while_let_on_iterator, reason = "on Linux it is no iterator")]
        while let Some(entry) = listing.next() {
            let entry = match entry {
                Err(Errno::NOENT) => break,
                entry => entry.map_err(|error| Unavailable::unreadable(path, error))?,
            };
            let name = entry.file_name().to_bytes();
            // A marker cannot hide a folder whose files are already recorded.
            if self.excludes.is_marker(name) && !path.is_empty() && folder.digest.is_none() {
                self.excludes.note(path.to_vec());
                names.clear();
                break;
            }
            if matches!(name, b"." | b"..") {
                continue;
            }
            if self.excludes.leaves_out(path, name) {
                self.excludes.note(join(path, name));
            } else {
                names.push(entry.file_name().to_owned());
                self.check_entries(names.len())?;
            }
        }
        names.sort_unstable();

        let fresh = names.into_iter().map(|name| (name, Node::Nothing));
        let mut changed = false;
        for (name, node) in mem::replace(&mut folder.entries, fresh.collect()) {
            match folder
                .entries
                .binary_search_by(|(other, _)| other.cmp(&name))
            {
                Ok(index) => folder.entries[index].1 = node,
                Err(_) => changed |= self.forget(&join(path, name.as_bytes()), node)?,
            }
        }
        Ok(changed)
    }

    /// Works alone until the tree turns out to be large.
    fn for_each<T: Send>(
        &self,
        mut items: &mut [T],
        visit: impl Fn(&mut T) -> Scanned + Sync,
    ) -> Scanned {
        let mut changed = false;
        loop {
            if let Some(threads) = self.threads().filter(|_| items.len() > 1) {
                let visits = items.par_iter_mut().map(&visit);
                return Ok(
                    changed | threads.install(|| visits.try_reduce(|| false, |a, b| Ok(a | b)))?
                );
            }
            let Some(item) = items.split_off_first_mut() else {
                return Ok(changed);
            };
            changed |= visit(item)?;
        }
    }

    fn threads(&self) -> Option<&ThreadPool> {
        if self.expected_entries.max(self.entries.load(Relaxed)) < WORTH_THREADS {
            return None;
        }
        let build = || {
            let count = std::thread::available_parallelism().ok()?.get();
            let builder = ThreadPoolBuilder::new().stack_size(32 << 20);
            (count > 1).then(|| builder.num_threads(count.min(MAX_THREADS)).build().ok())?
        };
        self.threads.get_or_init(build).as_ref()
    }
}

/// Fails unless the folder can be both listed and entered.
fn open_folder(place: Place) -> rustix::io::Result<(OwnedFd, Stamp)> {
    let fd = place.open(OFlags::DIRECTORY)?;
    let stat = fs::statat(&fd, c".", AtFlags::empty())?;
    Ok((fd, Stamp::of(&stat)))
}
