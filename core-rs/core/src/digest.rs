//! SHA-256 digests of bytes, files and trees.

use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::num::NonZero;
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// Stands for the digest of a path at which there is nothing.
pub const MISSING: &str = "missing";

/// These change as tools run, whatever the tree holds.
const SKIPPED: [&str; 3] = ["__pycache__", ".git", ".proveout"];

/// With less to read than this, a thread costs more than it saves.
const BYTES_PER_THREAD: u64 = 256 * 1024;
/// What opening a file costs, in bytes that could be read instead.
const COST_OF_OPENING: u64 = 8 * 1024;

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The digest of each path, or [`MISSING`].
///
/// It covers content, the executable bit and, in a folder, names, empty folders and the targets of
/// symlinks. It does not depend on times or on where the path is. A path that is itself a symlink is
/// followed. Pipes and devices are never opened. A plain file's digest is the SHA-256 of its content.
pub fn digest_paths(paths: &[PathBuf]) -> io::Result<Vec<String>> {
    let mut files = Vec::new();
    let listings: Vec<_> = (paths.iter())
        .map(|path| list(path, &mut files))
        .collect::<io::Result<_>>()?;
    let contents = digest_files(&files)?;
    let digests = listings.iter().map(|entries| combine(entries, &contents));
    Ok(digests.collect())
}

struct Entry {
    /// Relative to the root, so empty for the root itself.
    name: PathBuf,
    kind: Kind,
}

enum Kind {
    File { index: usize, executable: bool },
    Folder,
    Symlink(PathBuf),
    Special,
    Unreadable,
}

struct ToRead {
    path: PathBuf,
    size: u64,
}

fn list(root: &Path, files: &mut Vec<ToRead>) -> io::Result<Vec<Entry>> {
    let kind = match fs::metadata(root) {
        Ok(metadata) => kind_of(root, &metadata, files)?,
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Kind::Unreadable,
        Err(_) => return Ok(Vec::new()),
    };
    let is_folder = matches!(kind, Kind::Folder);
    let name = PathBuf::new();
    let mut entries = vec![Entry { name, kind }];
    if !is_folder {
        return Ok(entries);
    }
    let walk = WalkDir::new(root).min_depth(1).sort_by_file_name();
    let wanted = |entry: &walkdir::DirEntry| !SKIPPED.iter().any(|name| entry.file_name() == *name);
    for found in walk.into_iter().filter_entry(wanted) {
        let (path, kind) = match found {
            Ok(entry) => {
                let path = entry.into_path();
                let kind = fs::symlink_metadata(&path).and_then(|it| kind_of(&path, &it, files));
                (path, kind)
            }
            Err(error) => (error.path().unwrap_or(root).to_owned(), Err(error.into())),
        };
        let kind = readable(&path, kind)?.unwrap_or(Kind::Unreadable);
        let name = path.strip_prefix(root).unwrap_or(&path).to_owned();
        entries.push(Entry { name, kind });
    }
    Ok(entries)
}

fn kind_of(path: &Path, metadata: &Metadata, files: &mut Vec<ToRead>) -> io::Result<Kind> {
    Ok(if metadata.is_file() {
        files.push(ToRead {
            path: path.to_owned(),
            size: metadata.len(),
        });
        Kind::File {
            index: files.len() - 1,
            executable: metadata.permissions().mode() & 0o100 != 0,
        }
    } else if metadata.is_dir() {
        Kind::Folder
    } else if metadata.is_symlink() {
        Kind::Symlink(fs::read_link(path)?)
    } else {
        Kind::Special
    })
}

/// To be forbidden, or to have vanished, is a state of the tree. Any other failure is an error.
fn readable<T>(path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::NotFound => Ok(None),
        kind => Err(io::Error::new(
            kind,
            format!("Cannot read {}: {error}", path.display()),
        )),
    })
}

type Content = Option<[u8; 32]>;

/// The threads end with the call. A pool that outlived it would hang a process forked later.
fn digest_files(files: &[ToRead]) -> io::Result<Vec<Content>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(file) = files.get(index) else {
                return io::Result::Ok(done);
            };
            done.push((index, readable(&file.path, digest_file(&file.path))?));
        }
    };
    let mut contents = vec![None; files.len()];
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads_for(files))
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut done = work()?;
        for other in others {
            done.extend(other.join().expect("hashing does not panic")?);
        }
        for (index, content) in done {
            contents[index] = content;
        }
        Ok(contents)
    })
}

fn threads_for(files: &[ToRead]) -> usize {
    let cost: u64 = files.iter().map(|file| file.size + COST_OF_OPENING).sum();
    match files.len().min((cost / BYTES_PER_THREAD) as usize) {
        0 | 1 => 1,
        useful => useful.min(thread::available_parallelism().map_or(1, NonZero::get)),
    }
}

fn digest_file(path: &Path) -> io::Result<[u8; 32]> {
    let mut reader = BufReader::with_capacity(64 * 1024, File::open(path)?);
    let mut hasher = Sha256::new();
    loop {
        let read = match reader.fill_buf() {
            Ok([]) => return Ok(hasher.finalize().into()),
            Ok(chunk) => {
                hasher.update(chunk);
                chunk.len()
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => 0,
            Err(error) => return Err(error),
        };
        reader.consume(read);
    }
}

fn combine(entries: &[Entry], contents: &[Content]) -> String {
    if entries.is_empty() {
        return MISSING.to_owned();
    }
    let mut hasher = Sha256::new();
    for entry in entries {
        let (tag, detail): (u8, &[u8]) = match &entry.kind {
            Kind::File { index, executable } => match (&contents[*index], executable) {
                (Some(content), false) if entries.len() == 1 => return hex::encode(content),
                (Some(content), false) => (b'f', content),
                (Some(content), true) => (b'x', content),
                (None, _) => (b'?', &[]),
            },
            Kind::Folder => (b'd', &[]),
            Kind::Symlink(target) => (b'l', target.as_os_str().as_bytes()),
            Kind::Special => (b's', &[]),
            Kind::Unreadable => (b'?', &[]),
        };
        hasher.update([tag]);
        for part in [entry.name.as_os_str().as_bytes(), detail] {
            hasher.update((part.len() as u64).to_le_bytes());
            hasher.update(part);
        }
    }
    hex::encode(hasher.finalize())
}
