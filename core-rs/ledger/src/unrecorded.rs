//! Finds a change that the ledger does not record: outside the work directory, or in what is left out.
//!
//! No program can set a ctime, and each change moves that of a file or of its folder. So one walk over
//! all that can be written shows whether anything has changed since a given time.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use rustix::fs::{Access, FileType, StatVfsMountFlags, access, llistxattr, statvfs};

use crate::Ledger;
use crate::system::birth;
use crate::tree::{SECOND, Stamp, file_clock};

/// For all of a sandbox's walks together.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_TICK: Duration = Duration::from_millis(50);
const MOST_BYTES_OF_TIMES: usize = 256 << 10;
/// The extended attributes that programs set. The system gives others to every file.
const SET_BY_PROGRAMS: [&str; 3] = ["user.", "system.posix_acl", "security.capability"];
/// File systems that hold the kernel's state, and no files.
const OF_THE_KERNEL: &str = "autofs binfmt_misc bpf cgroup cgroup2 configfs debugfs devpts efivarfs \
    fusectl nsfs proc pstore securityfs selinuxfs sysfs tracefs";

#[derive(Clone, Debug, PartialEq)]
pub enum Unrecorded {
    /// Relative if it is in the work directory.
    Path(PathBuf),
    /// In the work directory: a pipe, a socket, a hard link, an owner, a folder's mode or an extended attribute.
    Attributes,
    /// A recorded file or symlink that holds a path which no other sandbox has.
    HoldsOwnPath(PathBuf),
    /// Not everything could be looked at.
    Unknown,
}

pub struct FileTime {
    pub path: Vec<u8>,
    pub modified: i64,
    /// It is no time in the sandbox's life, but one that was set.
    pub is_fixed: bool,
}

/// Where a sandbox can write.
pub enum Reach {
    Mounts,
    Folders(Vec<PathBuf>),
    Unknown,
}

/// A folder's mode and owners, and the names in it.
type Listing = ([u32; 3], BTreeSet<OsString>);

pub struct Watch {
    reach: Reach,
    /// Where programs make a file and delete it again, which leaves no change but in the ctime.
    scratch: Vec<PathBuf>,
    time_left: Duration,
    since: i64,
    listings: HashMap<PathBuf, Listing>,
    left_out: Vec<PathBuf>,
    attributes: u64,
}

impl Watch {
    pub fn new(reach: Reach, scratch: Vec<PathBuf>) -> Self {
        Self {
            reach,
            scratch,
            time_left: PATIENCE,
            since: 0,
            listings: HashMap::new(),
            left_out: Vec::new(),
            attributes: 0,
        }
    }

    /// Starts from the state of the ledger's last snapshot.
    ///
    /// Files are stamped by a coarse clock. `exactly` waits for it to tick, so that no earlier change counts.
    pub fn begin(&mut self, ledger: &Ledger, exactly: bool) {
        let listed = |folder: &Path| Some((fs::canonicalize(folder).ok()?, listing(folder)?));
        // On an overlay, the first write in the work directory moves the ctime of each folder above it.
        let above = ledger.workdir.ancestors().skip(1);
        let folders = self.scratch.iter().map(PathBuf::as_path).chain(above);
        self.listings = folders.filter_map(listed).collect();
        self.left_out = left_out(ledger).collect();
        self.left_out.retain(|path| path.symlink_metadata().is_ok());
        self.attributes = ledger.attributes;
        let tick = file_clock();
        self.since = tick - 1;
        if exactly {
            let now = SystemTime::now().duration_since(UNIX_EPOCH);
            let now = now.map_or(tick, |now| now.as_nanos() as i64);
            let began = Instant::now();
            while file_clock() <= now && began.elapsed() < LONGEST_TICK {
                std::thread::sleep(Duration::from_micros(500));
            }
            self.since = now.min(file_clock() - 1);
        }
    }

    /// The first that it finds of the changes since `begin`. The ledger has just taken a snapshot.
    /// It is a path only if the ledger's record is exact for all that it does not leave out.
    pub fn find(&mut self, ledger: &Ledger) -> Option<Unrecorded> {
        let mut touched = self.touched(ledger);
        if ledger.attributes != self.attributes
            || touched.any(|(path, _)| has_extended_attribute(&ledger.workdir.join(path)))
        {
            return Some(Unrecorded::Attributes);
        }
        if ledger.excludes.has_forgotten() {
            return Some(Unrecorded::Unknown);
        }
        let began = Instant::now();
        let found = self.search(ledger, began + self.time_left);
        self.time_left = self.time_left.saturating_sub(began.elapsed());
        match found {
            Ok(Some(path)) => {
                let shown = path.strip_prefix(&ledger.workdir).unwrap_or(&path);
                Some(Unrecorded::Path(shown.into()))
            }
            Ok(None) => self.holder_of_own_path(ledger),
            Err(_) => Some(Unrecorded::Unknown),
        }
    }

    /// The times that a replay must set for the files to be in the same order. None if they are too many.
    pub fn times(&self, ledger: &Ledger) -> Option<Vec<FileTime>> {
        let files = ledger.stamps.iter();
        let files = files.filter(|(_, stamp)| stamp.kind() == FileType::RegularFile);
        let born = files.clone().map(|(_, stamp)| stamp.ctime).min();
        let is_fixed = |stamp: &Stamp| Some(stamp.mtime) < born || stamp.mtime > stamp.ctime;
        let is_touched = |stamp: &Stamp| stamp.ctime > self.since;
        let stamps = files.clone().map(|(_, stamp)| stamp);
        let touched = stamps.filter(|stamp| is_touched(stamp) && !is_fixed(stamp));
        let oldest = touched.map(|stamp| stamp.mtime).min().unwrap_or(i64::MAX);
        let times: Vec<_> = files
            .filter(|(_, stamp)| is_touched(stamp) || stamp.mtime >= oldest)
            .map(|(path, stamp)| FileTime {
                path: path.clone(),
                modified: stamp.mtime,
                is_fixed: is_fixed(stamp),
            })
            .collect();
        let bytes: usize = times.iter().map(|time| time.path.len() + 16).sum();
        (bytes <= MOST_BYTES_OF_TIMES).then_some(times)
    }

    /// What has a new ctime in the work directory, by its relative path.
    fn touched<'a>(
        &self,
        ledger: &'a Ledger,
    ) -> impl Iterator<Item = (&'a Path, FileType)> + use<'a> {
        let since = self.since;
        let touched = ledger
            .stamps
            .iter()
            .filter(move |(_, stamp)| stamp.ctime > since);
        touched.map(|(path, stamp)| (Path::new(OsStr::from_bytes(path)), stamp.kind()))
    }

    /// A sandbox with no mounts of its own works in a folder whose name the next one will not have.
    fn holder_of_own_path(&self, ledger: &Ledger) -> Option<Unrecorded> {
        let Reach::Folders(_) = self.reach else {
            return None;
        };
        let name = ledger.workdir.parent()?.file_name()?.as_bytes();
        let (holder, _) = self.touched(ledger).find(|(path, kind)| {
            let path = ledger.workdir.join(path);
            let content = match kind {
                FileType::Symlink => fs::read_link(path).map(|to| to.into_os_string().into_vec()),
                FileType::RegularFile => fs::read(path),
                _ => return false,
            };
            content.is_ok_and(|content| content.windows(name.len()).any(|part| part == name))
        })?;
        Some(Unrecorded::HoldsOwnPath(holder.into()))
    }

    fn search(&self, ledger: &Ledger, deadline: Instant) -> io::Result<Option<PathBuf>> {
        let is_gone = |path: &&PathBuf| path.symlink_metadata().is_err();
        if let Some(gone) = self.left_out.iter().find(is_gone) {
            return Ok(Some(gone.clone()));
        }
        let mounts = match &self.reach {
            Reach::Unknown => return Err(ErrorKind::Other.into()),
            Reach::Mounts => Mounts::read()?,
            Reach::Folders(folders) => Mounts {
                writable: folders.clone(),
                ..Mounts::default()
            },
        };
        let left_out: Vec<_> = left_out(ledger).collect();
        let is_unrecorded = |root: &&PathBuf| {
            !root.starts_with(&ledger.workdir) || left_out.iter().any(|out| root.starts_with(out))
        };
        let roots = left_out
            .iter()
            .filter(|path| !mounts.points.contains(*path))
            .chain(mounts.writable.iter().filter(is_unrecorded));
        for root in roots {
            if let Some(path) = self.walk(root, &ledger.workdir, &mounts, deadline)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Names a file rather than the folder that holds it, if it can.
    fn walk(
        &self,
        root: &Path,
        workdir: &Path,
        mounts: &Mounts,
        deadline: Instant,
    ) -> io::Result<Option<PathBuf>> {
        let mut waiting = Vec::new();
        if let Some(metadata) = unless_gone(root.symlink_metadata())? {
            waiting.push((root.to_path_buf(), metadata));
        }
        let mut found = None;
        while let Some((path, metadata)) = waiting.pop() {
            if Instant::now() > deadline {
                return found.map(Some).ok_or(ErrorKind::TimedOut.into());
            }
            let is_changed = self.is_changed(&path, &metadata);
            let inside = match metadata.is_dir() && !mounts.is_as_in_the_image(&metadata) {
                true => children(&path, |child| {
                    child != workdir && !mounts.points.contains(child)
                }),
                false => Ok(Vec::new()),
            };
            if is_changed {
                let mut inside = inside.into_iter().flatten();
                waiting =
                    Vec::from_iter(inside.find(|(path, metadata)| self.is_changed(path, metadata)));
                found = Some(path);
            } else {
                waiting.extend(inside?);
            }
        }
        Ok(found)
    }

    fn is_changed(&self, path: &Path, metadata: &Metadata) -> bool {
        let kind = metadata.file_type();
        // Some file systems count in seconds, or in two.
        let doubt = i64::from(metadata.ctime_nsec() == 0) * 2 * SECOND;
        let is_as_listed = |before| listing(path).as_ref() == Some(before);
        ctime(metadata).saturating_add(doubt) > self.since
            && !(kind.is_char_device() || kind.is_block_device())
            && !self.listings.get(path).is_some_and(is_as_listed)
    }
}

#[derive(Default)]
struct Mounts {
    points: BTreeSet<PathBuf>,
    writable: Vec<PathBuf>,
    /// When each overlay's upper layer was made, by device.
    overlays: HashMap<u64, i64>,
}

impl Mounts {
    fn read() -> io::Result<Self> {
        // Of those at one point, the last hides the others.
        let table = fs::read("/proc/self/mounts")?;
        let kinds: HashMap<_, _> = table
            .split(|&byte| byte == b'\n')
            .filter_map(|line| {
                let mut fields = line.split(|&byte| byte == b' ').skip(1);
                Some((unescaped(fields.next()?), fields.next()?))
            })
            .collect();
        let mut mounts = Self::default();
        for (point, kind) in kinds {
            let is_the_kernels = OF_THE_KERNEL.split(' ').any(|own| own.as_bytes() == kind);
            let is_writable =
                || statvfs(&point).is_ok_and(|fs| !fs.f_flag.contains(StatVfsMountFlags::RDONLY));
            if !is_the_kernels && is_writable() {
                if matches!(kind, b"overlay" | b"fuse.fuse-overlayfs") {
                    // Docker makes this file just before the layer. FUSE tells no time of birth.
                    let marked = || Some(ctime(&point.join(".dockerenv").symlink_metadata().ok()?));
                    let born = birth(&point).or_else(marked).unwrap_or(0);
                    let known = mounts.overlays.entry(point.metadata()?.dev());
                    let earliest = known.or_insert(born);
                    *earliest = born.min(*earliest);
                }
                mounts.writable.push(point.clone());
            }
            mounts.points.insert(point);
        }
        mounts.writable.sort();
        Ok(mounts)
    }

    /// To change anything, an overlay first copies each folder above it to its upper layer. So nothing has
    /// changed in a folder that is older than that layer, which spares a walk through the whole image.
    fn is_as_in_the_image(&self, folder: &Metadata) -> bool {
        let born = self.overlays.get(&folder.dev());
        born.is_some_and(|born| ctime(folder).saturating_add(2 * SECOND) < *born)
    }
}

/// The table of mounts writes a space, a tab, a newline and a backslash in octal.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsStr::from_bytes(&path).into()
}

fn has_extended_attribute(path: &Path) -> bool {
    let mut names = [0_u8; 4096];
    let length = llistxattr(path, &mut names[..]).unwrap_or(0);
    let mut names = names[..length].split(|&byte| byte == 0);
    names.any(|name| {
        SET_BY_PROGRAMS
            .iter()
            .any(|set| name.starts_with(set.as_bytes()))
    })
}

fn left_out(ledger: &Ledger) -> impl Iterator<Item = PathBuf> {
    let paths = ledger.left_out().into_iter();
    paths.map(|path| ledger.workdir.join(OsStr::from_bytes(&path)))
}

fn ctime(metadata: &Metadata) -> i64 {
    let seconds = metadata.ctime().saturating_mul(SECOND);
    seconds.saturating_add(metadata.ctime_nsec())
}

fn children(folder: &Path, wanted: impl Fn(&Path) -> bool) -> io::Result<Vec<(PathBuf, Metadata)>> {
    // What the guest cannot enter, its commands cannot either.
    if access(folder, Access::EXEC_OK).is_err() {
        return Ok(Vec::new());
    }
    let mut children = Vec::new();
    for entry in unless_gone(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let path = entry.path();
        if wanted(&path) {
            children.extend(unless_gone(entry.metadata())?.map(|metadata| (path, metadata)));
        }
    }
    Ok(children)
}

fn listing(folder: &Path) -> Option<Listing> {
    let metadata = folder.metadata().ok()?;
    let entries = fs::read_dir(folder).ok()?;
    let names = entries.map(|entry| entry.ok().map(|entry| entry.file_name()));
    let rights = [metadata.mode(), metadata.uid(), metadata.gid()];
    Some((rights, names.collect::<Option<_>>()?))
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
