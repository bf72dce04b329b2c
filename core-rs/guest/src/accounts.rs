//! Users and groups, read from the image's own files, since a static program has no NSS.

use std::io;

use rustix::process::{Gid, getegid, geteuid};

use crate::failure::{Failure, Outcome};
use crate::system;

#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub name: Option<String>,
    pub home: String,
    groups: Vec<Gid>,
    /// Differs from the guest's own user or group.
    pub is_foreign: bool,
}

fn read_table(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// The rows that have at least `width` fields, each with the number in its third.
fn rows(table: &str, width: usize) -> impl Iterator<Item = (u32, Vec<&str>)> {
    table.lines().filter_map(move |line| {
        let fields: Vec<_> = line.trim().split(':').collect();
        (fields.len() >= width).then_some(())?;
        Some((parse_id(fields[2])?, fields))
    })
}

/// The largest number means "leave as it is" to the kernel, which would keep a command root.
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl Account {
    pub fn own() -> Self {
        let ids = format!("{}:{}", geteuid().as_raw(), getegid().as_raw());
        Self::parse(&ids, &read_table("/etc/passwd"), "").expect("numbers need no entry")
    }

    pub fn find(user: &str) -> Outcome<Self> {
        let (passwd, group) = (read_table("/etc/passwd"), read_table("/etc/group"));
        let mut account = Self::parse(user, &passwd, &group)?;
        account.is_foreign = (account.uid, account.gid) != (geteuid().as_raw(), getegid().as_raw());
        Ok(account)
    }

    /// Reads `user[:group]` as Docker does: a number needs no entry, and its group is then 0.
    fn parse(text: &str, passwd: &str, group_table: &str) -> Outcome<Self> {
        let unknown = |kind: &str, name: &str, file: &str| {
            let message = format!(
                "The sandbox has no {kind} named {name:?} in {file}. \
                 Add it to the image, or give a number such as \"1000:1000\"."
            );
            Failure::new("unknown-user", message)
        };
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let entry = rows(passwd, 6).find(|(id, row)| match parse_id(user) {
            Some(uid) => *id == uid,
            None => row[0] == user,
        });
        let uid = parse_id(user).or(entry.as_ref().map(|(id, _)| *id));
        let uid = uid.ok_or_else(|| unknown("user", user, "/etc/passwd"))?;
        let field = |index: usize| entry.as_ref().map(|(_, row)| row[index]);

        let mut groups = Vec::new();
        if group.is_empty() {
            groups.push(field(3).and_then(parse_id).unwrap_or(0));
            let is_member = |row: &[&str]| row[3].split(',').any(|name| Some(name) == field(0));
            groups
                .extend(rows(group_table, 4).filter_map(|(id, row)| is_member(&row).then_some(id)));
        } else {
            let named = || rows(group_table, 3).find(|(_, row)| row[0] == group);
            let gid = parse_id(group).or_else(|| named().map(|(id, _)| id));
            groups.push(gid.ok_or_else(|| unknown("group", group, "/etc/group"))?);
        }
        Ok(Self {
            uid,
            gid: groups[0],
            name: field(0).map(Into::into),
            home: field(5)
                .filter(|home| !home.is_empty())
                .unwrap_or("/")
                .into(),
            groups: groups.into_iter().map(Gid::from_raw).collect(),
            is_foreign: false,
        })
    }

    /// Makes the calling thread, and no other, open and create files as this user.
    pub fn adopt_for_files(&self) -> Outcome<()> {
        if !self.is_foreign {
            return Ok(());
        }
        let adopted = system::use_files_as(self.uid, self.gid, &self.groups);
        adopted.then_some(()).ok_or_else(|| {
            let message = format!(
                "This sandbox cannot switch to user {}:{}. Leave `user` unset, or use a provider that can.",
                self.uid, self.gid
            );
            Failure::new("permission-denied", message)
        })
    }

    /// Becomes this user for good. For a forked child, which has one thread.
    pub fn adopt(&self) -> io::Result<()> {
        if self.is_foreign {
            system::become_user(self.uid, self.gid, &self.groups)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "# people\nroot:x:0:0::/root:/bin/sh\nbroken\nann:x:501:20::/home/ann:\n";
    const GROUP: &str = "staff:x:20:\nwheel:x:10:bob,ann\nannex:x:11:anna\n";

    #[test]
    fn users_are_read_as_docker_reads_them() {
        for (text, uid, groups, home) in [
            ("ann", 501, vec![20, 10], "/home/ann"),
            ("501", 501, vec![20, 10], "/home/ann"),
            ("ann:wheel", 501, vec![10], "/home/ann"),
            ("77", 77, vec![0], "/"),
            ("77:88", 77, vec![88], "/"),
        ] {
            let account = Account::parse(text, PASSWD, GROUP).unwrap();
            let found: Vec<_> = account.groups.iter().map(|gid| gid.as_raw()).collect();
            assert_eq!((account.uid, account.gid), (uid, groups[0]), "{text}");
            assert_eq!((found, account.home.as_str()), (groups, home), "{text}");
        }
    }

    #[test]
    fn unknown_names_are_refused() {
        for text in ["bob", "ann:nobody", "4294967295", "-1", "broken"] {
            assert!(Account::parse(text, PASSWD, GROUP).is_err(), "{text}");
        }
    }
}
