//! The process table of Linux.

use std::fs;
use std::io::Read;

use super::Process;

const NEWEST_IDS: usize = 32;

/// Another namespace's /proc has ids that mean other processes here.
pub fn is_ours() -> bool {
    let own = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|link| *link.as_os_str() == *own)
}

pub fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?))
}

/// Those with the ids that were given out last, as far as the system tells.
pub fn newest() -> impl Iterator<Item = Process> {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let last = load
        .split_whitespace()
        .last()
        .and_then(|pid| pid.parse().ok());
    let ids = (1..=last.unwrap_or(0)).rev().take(NEWEST_IDS);
    ids.filter_map(read)
}

pub fn read(pid: i32) -> Option<Process> {
    let mut buffer = [0; 1024];
    let mut file = fs::File::open(format!("/proc/{pid}/stat")).ok()?;
    let length = file.read(&mut buffer).ok()?;
    // The name before this may hold anything, brackets included.
    let after_name = buffer[..length].rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<_> = str::from_utf8(after_name)
        .ok()?
        .split_whitespace()
        .collect();
    let number = |index: usize| fields.get(index)?.parse::<i32>().ok();
    let threads = number(17)?;
    Some(Process {
        pid,
        parent: number(1)?,
        group: number(2)?,
        session: number(3)?,
        is_dead: matches!(fields[0], "Z" | "X") && threads <= 1,
    })
}
