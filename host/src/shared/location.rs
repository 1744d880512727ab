//! Where shared state is kept, and what its files are called.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::Hasher;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::O_NOFOLLOW;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher13};
use tempfile::NamedTempFile;

use super::error::{At, Fault, SharingError};
use crate::Scope;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const CHECKPOINT: &str = "json";
const LIVE: &str = "live";
const DRAFT: &str = "draft";
/// A draft as old as this was left by a process that died.
const ABANDONED: Duration = Duration::from_secs(600);
/// The mode bits of a directory that is set up for a group to share: setgid, and group-writable.
const FOR_A_GROUP: u32 = 0o2020;

/// Whose budget a group is.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Owner {
    pub policy: String,
    pub scope: Scope,
    pub label: String,
}

impl Owner {
    /// The start of its files' names. The hash tells owners apart; the rest is for people.
    pub fn stem(&self) -> String {
        let parts = [self.policy.as_str(), self.scope.name(), &self.label];
        let mut hasher = SipHasher13::new();
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write(&[0xff]); // No text has this byte.
        }
        let plain =
            |part: &str| part.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
        format!("{}-{:032x}", parts.map::<_, String>(plain).join("-"), hasher.finish128().as_u128())
    }

    /// What files keep, for display.
    pub fn abridged(&self) -> Self {
        Self { label: self.label.chars().take(256).collect(), ..self.clone() }
    }
}

#[derive(Clone)]
pub(crate) struct Directories {
    /// Memory-backed, unless the user chose it.
    pub(super) live: PathBuf,
    pub(super) saved: PathBuf,
    pub(super) boot: String,
}

impl Directories {
    /// Everything in `chosen` or in `TICKGATE_DIR`, or else the usual places.
    pub fn new(chosen: Option<&Path>) -> Result<Self, SharingError> {
        let boot = fs::read_to_string(BOOT_ID).at(BOOT_ID.as_ref())?.trim().replace('-', "");
        let from_environment = std::env::var_os("TICKGATE_DIR").filter(|name| !name.is_empty());
        if let Some(chosen) = chosen.or(from_environment.as_ref().map(Path::new)) {
            let both = std::path::absolute(chosen).at(chosen)?;
            return Ok(Self { live: both.clone(), saved: both, boot });
        }
        let no_home = || io::Error::other("this user has no home directory");
        let saved = dirs::state_dir().ok_or_else(no_home).at("~".as_ref())?.join("tickgate");
        // Not XDG_RUNTIME_DIR: a cron job or a service has none, and would get a second budget.
        Ok(Self { live: format!("/dev/shm/tickgate-{}", Uid::effective()).into(), saved, boot })
    }

    /// The one directory that holds everything, if the user chose one.
    pub fn chosen(&self) -> Option<&Path> {
        (self.live == self.saved).then_some(&self.saved)
    }

    pub(super) fn prepare(&self) -> Result<(), SharingError> {
        for directory in [&self.saved, &self.live] {
            DirBuilder::new().recursive(true).mode(0o700).create(directory).at(directory)?;
        }
        // Anyone can create a name in /dev/shm.
        let found = fs::symlink_metadata(&self.live).at(&self.live)?;
        let is_ours = found.is_dir() && found.uid() == Uid::effective().as_raw();
        if is_ours || self.chosen().is_some() { Ok(()) } else { Err(Fault::NotOurs).at(&self.live) }
    }

    pub(super) fn paths(&self, stem: &str) -> Paths {
        Paths {
            // Times in a live file count from its boot, so each boot has its own.
            live: self.live.join(format!("{stem}.{}.{LIVE}", self.boot)),
            checkpoint: self.saved.join(format!("{stem}.{CHECKPOINT}")),
            lock: self.saved.join(format!("{stem}.lock")),
            stem: stem.into(),
            directories: self.clone(),
        }
    }

    pub(super) fn boot_number(&self) -> u64 {
        crate::table::hash(&self.boot).get()
    }
}

pub(super) struct Paths {
    pub live: PathBuf,
    pub checkpoint: PathBuf,
    pub lock: PathBuf,
    pub directories: Directories,
    stem: String,
}

impl Paths {
    pub fn open_live(&self) -> io::Result<File> {
        open(&self.live)
    }

    pub fn open_lock(&self) -> Result<File, SharingError> {
        if !self.lock.exists() {
            // If another process has just made it, that one will do.
            let _ = self.draft(&self.lock)?.persist_noclobber(&self.lock);
        }
        open(&self.lock).at(&self.lock)
    }

    /// An empty file that can be renamed to `path`.
    pub fn draft(&self, path: &Path) -> Result<NamedTempFile, SharingError> {
        let directory = path.parent().unwrap_or(path);
        let create = || -> io::Result<_> {
            let (prefix, suffix) = (format!("{}.", self.stem), format!(".{DRAFT}"));
            let draft =
                tempfile::Builder::new().prefix(&prefix).suffix(&suffix).tempfile_in(directory)?;
            if fs::metadata(directory)?.mode() & FOR_A_GROUP == FOR_A_GROUP {
                draft.as_file().set_permissions(Permissions::from_mode(0o660))?;
            }
            Ok(draft)
        };
        create().at(directory)
    }

    /// Removes this group's live files of other boots, and its abandoned drafts.
    pub fn remove_leftovers(&self) {
        let is_abandoned = |path: &Path| {
            let modified = fs::metadata(path).and_then(|found| found.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED))
        };
        for path in [&self.directories.live, &self.directories.saved].into_iter().flat_map(entries)
        {
            let is_left = match path.extension().and_then(|extension| extension.to_str()) {
                Some(LIVE) => path != self.live,
                Some(DRAFT) => is_abandoned(&path),
                _ => false,
            };
            if is_left && stem(&path) == Some(&self.stem) {
                let _ = fs::remove_file(path); // It only takes up room.
            }
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(O_NOFOLLOW).open(path)
}

pub(super) fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The [`Owner::stem`] that a file's name starts with, if it is named as tickgate names its files.
pub(super) fn stem(path: &Path) -> Option<&str> {
    let stem = path.file_name()?.to_str()?.split('.').next()?;
    let (_, hash) = stem.rsplit_once('-')?;
    (hash.len() == 32 && u128::from_str_radix(hash, 16).is_ok()).then_some(stem)
}

/// A deleted file, reached through a process that has it open.
pub(super) fn still_open(path: &Path) -> Option<File> {
    let directory = fs::canonicalize(path.parent()?).ok()?;
    let deleted = directory.join(format!("{} (deleted)", path.file_name()?.to_str()?));
    let descriptors = entries("/proc").flat_map(|process| entries(process.join("fd")));
    let mut found = descriptors.filter(|link| fs::read_link(link).is_ok_and(|to| to == deleted));
    found.find_map(|link| File::options().read(true).write(true).open(link).ok())
}
