//! Folders that are slow to make, each named by a digest of what it was made from.

use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use sha2::{Digest, Sha256};

use crate::Result;

/// Raise it when the contents of any kind of entry change.
const FORMAT: &str = "v1";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot place the cache: HOME is not set; set it, or COKERN_CACHE")]
    Homeless,
    #[error("cannot write the cache {0:?}: {1}; set COKERN_CACHE to a folder that you can write")]
    Write(PathBuf, #[source] io::Error),
}

/// What an entry depends on.
#[derive(Default)]
pub struct Key(Sha256);

impl Key {
    pub fn text(mut self, text: impl AsRef<[u8]>) -> Self {
        self.0.update(text.as_ref().len().to_le_bytes());
        self.0.update(text);
        self
    }

    /// A file's name, size and time, or its absence. This costs no read.
    pub fn file(self, path: &Path) -> Self {
        let stamp = fs::metadata(path).map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        self.text(path.as_os_str().as_bytes())
            .text(format!("{:?}", stamp.ok()))
    }
}

pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn at(folder: &Path) -> Self {
        Self {
            root: folder.join(FORMAT),
        }
    }

    /// Root never takes its cache from HOME, which sudo may have left as a user's.
    pub fn of_user() -> Result<Self> {
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let absolute = |name| variable(name).filter(|path| path.is_absolute());
        let folder = match variable("COKERN_CACHE").filter(|path| path != Path::new("")) {
            Some(path) => std::path::absolute(&path).map_err(|cause| Error::Write(path, cause))?,
            None if rustix::process::geteuid().is_root() => "/var/cache/cokern".into(),
            None => absolute("XDG_CACHE_HOME")
                .or_else(|| Some(absolute("HOME")?.join(".cache")))
                .ok_or(Error::Homeless)?
                .join("cokern"),
        };
        Ok(Self::at(&folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The entry for `key`, which `fill` makes if it is missing. A hit costs one `stat`.
    ///
    /// Of two callers at once, one waits for the other. An entry appears whole or not at all.
    pub fn entry<E: From<crate::Error>>(
        &self,
        kind: &str,
        key: Key,
        fill: impl FnOnce(&Path) -> std::result::Result<(), E>,
    ) -> std::result::Result<PathBuf, E> {
        let entry = self.path(&format!("{kind}-{:.32x}", key.0.finalize()));
        if entry.is_dir() {
            return Ok(entry);
        }
        let unwritable = |cause| crate::Error::from(Error::Write(self.root.clone(), cause));
        let _lock = self.lock(&entry).map_err(unwritable)?;
        if entry.is_dir() {
            return Ok(entry);
        }

        // Each draft has a fresh name, as a killed caller's compiler may still write in the last.
        // For that reason too, failing to clear old ones away is no error.
        let drafts = entry.with_extension("drafts");
        let _ = fs::remove_dir_all(&drafts);
        fs::create_dir_all(&drafts).map_err(unwritable)?;
        let draft = tempfile::tempdir_in(&drafts).map_err(unwritable)?.keep();
        let outcome = fill(&draft).and_then(|()| Ok(publish(&draft, &entry).map_err(unwritable)?));
        let _ = fs::remove_dir_all(&drafts);
        outcome.map(|()| entry)
    }

    /// Removes the entries of `kind` but for the last `count` that were made. Whoever has opened
    /// a file of one keeps it.
    pub(crate) fn keep_newest(&self, kind: &str, count: usize) {
        let prefix = format!("{kind}-");
        let mut entries: Vec<_> = (fs::read_dir(&self.root).into_iter().flatten().flatten())
            .filter(|it| it.file_name().as_bytes().starts_with(prefix.as_bytes()))
            .filter(|it| it.path().extension().is_none())
            .filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path())))
            .collect();
        entries.sort();
        for (_, entry) in entries.iter().rev().skip(count) {
            // Another caller may be removing it too.
            let _ = fs::remove_dir_all(entry);
        }
    }

    fn lock(&self, entry: &Path) -> io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let lock = File::create(entry.with_extension("lock"))?;
        lock.lock()?;
        Ok(lock)
    }
}

fn publish(draft: &Path, entry: &Path) -> io::Result<()> {
    // A machine that resets just after a module was built must not find it empty.
    rustix::fs::syncfs(File::open(draft)?)?;
    fs::set_permissions(draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, entry)
}

#[cfg(test)]
mod tests;
