//! Counts the processes that the kernel has killed for the sandbox's memory.

use std::fs;
use std::path::{Path, PathBuf};

/// Whose kills are the sandbox's.
#[derive(Clone, Copy)]
pub enum Scope {
    Cgroup,
    Machine,
}

pub struct MemoryWatch {
    counters: PathBuf,
}

impl MemoryWatch {
    pub fn find(scope: Scope) -> Option<Self> {
        let counters = match scope {
            Scope::Machine => PathBuf::from("/proc/vmstat"),
            Scope::Cgroup => {
                let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
                candidates(&cgroups).find(|path| read_kills(path).is_some())?
            }
        };
        Some(Self { counters })
    }

    pub fn kills(&self) -> u64 {
        read_kills(&self.counters).unwrap_or(0)
    }
}

/// A container sees its own cgroup either under its full path or as the top of the mount.
fn candidates(cgroups: &str) -> impl Iterator<Item = PathBuf> {
    cgroups
        .lines()
        .filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let (mount, file) = if controllers.is_empty() {
                ("/sys/fs/cgroup", "memory.events")
            } else if controllers.split(',').any(|name| name == "memory") {
                ("/sys/fs/cgroup/memory", "memory.oom_control")
            } else {
                return None;
            };
            let below = [path.trim_start_matches('/'), ""];
            Some(below.map(|folder| Path::new(mount).join(folder).join(file)))
        })
        .flatten()
}

fn read_kills(path: &Path) -> Option<u64> {
    parse_kills(&fs::read_to_string(path).ok()?)
}

fn parse_kills(counters: &str) -> Option<u64> {
    let mut lines = counters.lines();
    lines.find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_versions_are_read() {
        let first = |cgroups| candidates(cgroups).next().unwrap();
        assert_eq!(
            first("5:cpu:/a\n4:memory:/docker/b\n0::/\n"),
            Path::new("/sys/fs/cgroup/memory/docker/b/memory.oom_control")
        );
        assert_eq!(first("0::/\n"), Path::new("/sys/fs/cgroup/memory.events"));
        let version_1 = "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n";
        let version_2 = "max 9\noom 5\noom_kill 2\noom_group_kill 0\n";
        assert_eq!(parse_kills(version_1), Some(3));
        assert_eq!(parse_kills(version_2), Some(2));
    }
}
