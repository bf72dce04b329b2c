//! What Start settles: the work directory, the user and the environment.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::accounts::Account;
use crate::exec::memory::{MemoryWatch, Scope};
use crate::failure::{Failure, Outcome};
#[cfg(target_os = "linux")]
use crate::firewall::raise as raise_firewall;
use crate::lifetime;
use crate::proto::{Ready, Start};

const PROTOCOL: u32 = 1;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Sandbox {
    /// Has no symlink in it.
    pub workdir: PathBuf,
    pub user: Account,
    /// The guest's own account.
    pub own: Account,
    pub memory: Option<MemoryWatch>,
    /// As in Start.
    pub own_folders: Vec<String>,
    /// No file that it can see is a stranger's.
    pub has_own_mounts: bool,
    env: HashMap<String, String>,
}

impl Sandbox {
    pub fn start(start: Start, watch: Option<Scope>) -> Outcome<Self> {
        let lease = Duration::try_from_secs_f64(start.lease).ok();
        let lease = lease.filter(|lease| !lease.is_zero());
        lifetime::set_terms(
            lease.unwrap_or(Duration::MAX),
            removable(&start.remove_on_exit)?,
        );

        if !start.firewall.is_empty() {
            raise_firewall(&start.firewall).map_err(|error| {
                let message = format!(
                    "Its firewall, which keeps it from its host and from other sandboxes, cannot be set: \
                    {error}. Use an engine whose kernel has nftables, or give the sandbox network=False."
                );
                Failure::new("invalid-sandbox-setting", message)
            })?;
        }
        let own = Account::own();
        let user = match start.user.as_str() {
            "" => own.clone(),
            name => Account::find(name)?,
        };
        if user.is_foreign {
            let trial = std::thread::scope(|scope| scope.spawn(|| user.adopt_for_files()).join());
            trial.expect("adopting a user does not panic")?;
        }
        if !Path::new(&start.workdir).is_absolute() {
            let message = format!("The work directory {:?} must be absolute.", start.workdir);
            return Err(Failure::bad_request(message));
        }
        let workdir = make_workdir(Path::new(&start.workdir), &user)
            .map_err(|error| Failure::io("make the work directory", &start.workdir, error))?;
        Ok(Self {
            workdir,
            user,
            own,
            memory: watch.and_then(MemoryWatch::find),
            own_folders: start.own_folders,
            has_own_mounts: std::process::id() == 1 || matches!(watch, Some(Scope::Machine)),
            env: start.env,
        })
    }

    pub fn ready(&self) -> Ready {
        Ready {
            protocol: PROTOCOL,
            workdir: self.workdir.to_string_lossy().into_owned(),
            uid: self.user.uid,
            gid: self.user.gid,
        }
    }

    pub fn resolve(&self, path: &[u8]) -> PathBuf {
        match path {
            [] => self.workdir.clone(),
            _ => self.workdir.join(OsStr::from_bytes(path)),
        }
    }

    pub fn environment(
        &self,
        account: &Account,
        extra: &HashMap<String, String>,
    ) -> BTreeMap<OsString, OsString> {
        let mut env: BTreeMap<_, _> = std::env::vars_os().collect();
        // The container runtime set HOME for the guest's user. Any other value is the image's choice.
        let home = env.entry("HOME".into()).or_default();
        if home.is_empty() || *home == *self.own.home {
            *home = account.home.as_str().into();
        }
        if let Some(name) = &account.name {
            env.entry("USER".into()).or_insert_with(|| name.into());
        }
        env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
        let given = self.env.iter().chain(extra);
        env.extend(given.map(|(name, value)| (name.into(), value.into())));
        env
    }
}

#[cfg(not(target_os = "linux"))]
fn raise_firewall(_: &[crate::proto::FirewallRule]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

fn removable(folder: &str) -> Outcome<Option<PathBuf>> {
    let path = Path::new(folder);
    if folder.is_empty() {
        Ok(None)
    } else if path.is_absolute() && path.file_name().is_some() {
        Ok(Some(path.into()))
    } else {
        Err(Failure::bad_request(format!(
            "The folder to remove on exit, {folder:?}, must be an absolute path that ends in a name."
        )))
    }
}

fn make_workdir(path: &Path, user: &Account) -> io::Result<PathBuf> {
    fs::create_dir_all(path)?;
    // Runtimes make a missing work directory for root. One with content is as the image wants it.
    if user.is_foreign && fs::read_dir(path)?.next().is_none() {
        // Some mounts refuse this and can be written all the same.
        let _ = chown(path, Some(user.uid), Some(user.gid));
    }
    fs::canonicalize(path)
}
