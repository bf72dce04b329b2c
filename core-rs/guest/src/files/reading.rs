//! Reads ranges of regular files.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::io::Errno;

use super::sha256;
use crate::failure::{Failure, Outcome};
use crate::proto::{FileContent, FileContents, FileRange, ReadFiles, guest_frame::Body};
use crate::sandbox::Sandbox;

const MAX_BYTES: u64 = 4 << 20;
/// Keeps the answer within a frame, digests included.
const MAX_RANGES: usize = 40_000;

pub fn read(sandbox: &Sandbox, ReadFiles { ranges }: ReadFiles) -> Outcome<Body> {
    let bytes: u64 = ranges.iter().map(|range| u64::from(range.length)).sum();
    if bytes > MAX_BYTES || ranges.len() > MAX_RANGES {
        let message = "One call reads at most 4 MiB, in at most 40,000 ranges.";
        return Err(Failure::bad_request(message));
    }
    let contents = ranges.iter().map(|range| {
        let path = sandbox.resolve(&range.path);
        read_range(&path, range).map_err(|error| Failure::io("read", &path, error))
    });
    let contents = contents.collect::<Outcome<_>>()?;
    Ok(Body::FileContents(FileContents { contents }))
}

fn require_regular(metadata: Metadata) -> io::Result<()> {
    if metadata.is_dir() {
        Err(Errno::ISDIR.into())
    } else if metadata.is_file() {
        Ok(())
    } else {
        Err(io::Error::other("It is a pipe, a socket or a device"))
    }
}

fn read_range(path: &Path, range: &FileRange) -> io::Result<FileContent> {
    // Checked before, as merely opening a pipe or device has effects, and after, as it may be swapped.
    require_regular(fs::metadata(path)?)?;
    let mut file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    require_regular(file.metadata()?)?;

    // One byte more tells whether this is the end, even where the size is not true, as in /proc.
    let length = range.length as usize;
    let mut data = Vec::with_capacity(length + 1);
    file.seek(SeekFrom::Start(range.offset))?;
    (&file).take(length as u64 + 1).read_to_end(&mut data)?;
    let end = data.len() <= length;
    data.truncate(length);
    let mut digest = String::new();
    if end && range.offset > 0 {
        file.rewind()?;
        digest = sha256(&file)?;
    }
    Ok(FileContent {
        data,
        end,
        sha256: digest,
    })
}
