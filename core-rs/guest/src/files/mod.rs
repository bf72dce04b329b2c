//! Files in the sandbox. The calls here run on a thread that has the rights of the sandbox's user.

mod folder;
mod listing;
mod reading;
mod removal;
mod writing;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;

use sha2::{Digest, Sha256};

pub use self::listing::list;
pub use self::reading::read;
pub use self::removal::remove;
pub use self::writing::write;

/// Held while an entry is written.
static WRITING: Mutex<()> = Mutex::new(());

/// Deletes a folder, and lets no later write bring it back.
pub fn remove_for_good(folder: &Path) {
    std::mem::forget(crate::lock(&WRITING));
    remove(folder);
}

/// The digest of a file from its current position on.
fn sha256(mut file: &File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
