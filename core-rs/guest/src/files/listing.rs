//! Describes a path or a tree, a page at a time.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use prost::Message;

use crate::failure::{Failure, Outcome};
use crate::proto::{Entry, EntryKind, FileListing, ListFiles, guest_frame::Body};
use crate::sandbox::Sandbox;

const PAGE_BYTES: usize = 2 << 20;

pub fn list(sandbox: &Sandbox, request: ListFiles) -> Outcome<Body> {
    let top = sandbox.resolve(&request.path);
    let mut listing = FileListing::default();
    let (mut seen, mut bytes) = (0, 0);
    // Depth first and by name, so that pages fit together. The flag says that it may be a folder.
    let mut waiting = vec![(PathBuf::new(), true)];
    while let Some((relative, may_be_folder)) = waiting.pop() {
        if bytes >= PAGE_BYTES {
            listing.more = true;
            break;
        }
        seen += 1;
        if seen <= request.skip && !may_be_folder {
            continue;
        }
        let is_top = relative.as_os_str().is_empty();
        let path = if is_top {
            top.clone()
        } else {
            top.join(&relative)
        };
        let failed = |error| Failure::io("list", &path, error);
        let metadata = if is_top {
            fs::metadata(&path)
        } else {
            fs::symlink_metadata(&path)
        };
        let Some(metadata) = unless_missing(metadata).map_err(failed)? else {
            continue;
        };
        if seen > request.skip {
            let entry = describe(&path, &relative, &metadata).map_err(failed)?;
            bytes += entry.encoded_len();
            listing.entries.push(entry);
        }
        if request.recursive && metadata.is_dir() {
            let inside = unless_missing(children(&path, &relative)).map_err(failed)?;
            waiting.extend(inside.into_iter().flatten().rev());
        }
    }
    Ok(Body::FileListing(listing))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Ok(None),
        result => result.map(Some),
    }
}

fn children(folder: &Path, relative: &Path) -> io::Result<Vec<(PathBuf, bool)>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let may_be_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        children.push((relative.join(entry.file_name()), may_be_folder));
    }
    children.sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    Ok(children)
}

fn describe(path: &Path, relative: &Path, metadata: &Metadata) -> io::Result<Entry> {
    let mut entry = Entry {
        path: relative.as_os_str().as_bytes().into(),
        mode: Some(metadata.mode() & 0o7777),
        ..Entry::default()
    };
    if metadata.is_dir() {
        entry.set_kind(EntryKind::Directory);
    } else if metadata.is_file() {
        entry.set_kind(EntryKind::File);
        entry.size = metadata.len();
    } else if metadata.is_symlink() {
        entry.set_kind(EntryKind::Symlink);
        entry.data = fs::read_link(path)?.into_os_string().into_vec();
    }
    Ok(entry)
}
