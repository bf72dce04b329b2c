//! What Linux does better than POSIX can, and what stands in for that on macOS.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;
use rustix::time::ClockId;

pub(crate) use calls::*;

const PRIVATE: OFlags = OFlags::RDWR.union(OFlags::EXCL).union(OFlags::CLOEXEC);

#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod calls {
    use super::*;

    pub const FILE_CLOCK: ClockId = ClockId::RealtimeCoarse;

    pub fn listing<'a>(
        folder: BorrowedFd<'a>,
        buffer: &'a mut [MaybeUninit<u8>],
    ) -> Result<fs::RawDir<'a, BorrowedFd<'a>>> {
        Ok(fs::RawDir::new(folder, buffer))
    }

    /// When the inode was made, in nanoseconds.
    pub fn birth(path: &Path) -> Option<i64> {
        let stat = fs::statx(fs::CWD, path, fs::AtFlags::empty(), fs::StatxFlags::BTIME).ok()?;
        let is_known = stat.stx_mask & fs::StatxFlags::BTIME.bits() != 0;
        is_known.then_some(stat.stx_btime.tv_sec.saturating_mul(crate::tree::SECOND))
    }

    pub fn nameless_file() -> io::Result<File> {
        let flags = PRIVATE | OFlags::TMPFILE;
        let file = fs::open(std::env::temp_dir(), flags, Mode::from(0o600))
            .or_else(|_| named_briefly())
            .or_else(|_| fs::memfd_create("proveout-ledger", fs::MemfdFlags::CLOEXEC))?;
        Ok(file.into())
    }
}

#[cfg(any(not(target_os = "linux"), feature = "portable"))]
mod calls {
    use super::*;

    pub const FILE_CLOCK: ClockId = ClockId::Realtime;

    pub fn listing(folder: BorrowedFd, _: &mut [MaybeUninit<u8>]) -> Result<fs::Dir> {
        fs::Dir::read_from(folder)
    }

    pub fn birth(_: &Path) -> Option<i64> {
        None
    }

    pub fn nameless_file() -> io::Result<File> {
        Ok(named_briefly()?.into())
    }
}

fn named_briefly() -> Result<OwnedFd> {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    let name = format!(".proveout-ledger-{}-{}", std::process::id(), now.as_nanos());
    let path = std::env::temp_dir().join(name);
    let file = fs::open(&path, PRIVATE | OFlags::CREATE, Mode::from(0o600))?;
    fs::unlink(&path).map(|()| file)
}
