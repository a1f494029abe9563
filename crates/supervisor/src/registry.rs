//! `/run/cokern`: a folder for each guest.
//!
//! A name is taken for as long as its folder has a `state.json`. Any process may be killed at any
//! point, so a reader takes a record as a claim and checks it against the processes that it names.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cokern_host::state_file;

use crate::{Ending, Name, Process, Record};

mod folder;

pub use folder::Folder;

/// How long to wait for a guest on its way out. Zeroing its RAM takes time.
const SETTLING: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("no guest is named {0}; `cokern ls -a` lists them")]
    Unknown(Name),
    #[error(
        "cannot name the guest {0}: that name is taken; choose another, or free it with `cokern rm -f {0}`"
    )]
    Taken(Name),
    #[error(
        "cannot read {0:?}: it has version {1}, and this cokern knows {2}; use the cokern that started that guest"
    )]
    Version(PathBuf, u32, u32),
    #[error("cannot read {0:?}: {1}; remove its folder if that guest has ended")]
    Damaged(PathBuf, #[source] serde_json::Error),
    #[error("cannot use {0:?}: {1}")]
    File(PathBuf, #[source] io::Error),
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> RegistryError {
    move |cause| RegistryError::File(path.into(), cause)
}

/// Turns a missing file into `None`.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

#[derive(Debug)]
pub struct Registry(PathBuf);

impl Default for Registry {
    fn default() -> Self {
        Self(state_file::FOLDER.into())
    }
}

impl Registry {
    pub fn folder(&self, name: &Name) -> Folder {
        Folder(self.0.join(name.as_str()))
    }

    /// Held until the result is dropped.
    fn lock(&self, file_name: &str) -> Result<File, RegistryError> {
        let path = self.0.join(file_name);
        let take = || {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.0)?;
            let file = File::create(&path)?;
            file.lock().map(|()| file)
        };
        take().map_err(failed(&path))
    }

    /// Held from choosing CPUs and RAM until they are lent, so that two guests never choose the same.
    pub(crate) fn lock_placement(&self) -> Result<File, RegistryError> {
        self.lock(".placement")
    }

    /// Held while a guest takes its link address and looks for its peers, so that of any two
    /// exactly one finds the other.
    pub(crate) fn lock_links(&self) -> Result<File, RegistryError> {
        self.lock(".links")
    }

    /// Held by `cokern up` and `down`, so that neither undoes what another does for that file.
    pub fn lock_file(&self, path: &Path) -> Result<File, RegistryError> {
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(path);
        self.lock(&format!(".file-{digest:x}"))
    }

    fn lock_names(&self) -> Result<File, RegistryError> {
        self.lock(".names")
    }

    /// Takes the record's name: a free one, with an empty log, or that of a `predecessor` which
    /// has ended, with its log.
    pub(crate) fn claim(
        &self,
        record: &mut Record,
        predecessor: Option<Process>,
    ) -> Result<Folder, RegistryError> {
        let _names = self.lock_names()?;
        let folder = self.folder(&record.name);
        match (folder.load()?, predecessor) {
            (Some(old), Some(it)) if old.supervisor == it && it.has_ended() => record.succeed(old),
            (Some(_), _) => return Err(RegistryError::Taken(record.name.clone())),
            (None, Some(_)) => return Err(RegistryError::Unknown(record.name.clone())),
            (None, None) => {
                folder.clear()?;
                (fs::create_dir(&folder.0).and_then(|()| File::create(folder.log())))
                    .map_err(failed(&folder.0))?;
            }
        }
        folder.save(record)?;
        Ok(folder)
    }

    /// Does nothing if the name has passed to a guest with another supervisor.
    pub fn remove(&self, name: &Name, supervisor: Process) -> Result<(), RegistryError> {
        let _names = self.lock_names()?;
        let folder = self.folder(name);
        match folder.load()? {
            Some(record) if record.supervisor != supervisor => Ok(()),
            _ => folder.clear(),
        }
    }

    /// A guest has an ending here only once its CPUs and RAM are back, or its RAM is kept.
    fn find(
        &self,
        name: &Name,
        wait_if: fn(&Record) -> bool,
    ) -> Result<Option<Record>, RegistryError> {
        let folder = self.folder(name);
        loop {
            let Some(first) = folder.load()? else {
                return Ok(None);
            };
            let patience = if wait_if(&first) {
                SETTLING
            } else {
                Duration::ZERO
            };
            if !first.supervisor.wait(Some(patience)) {
                return Ok(Some(Record {
                    ending: first.ending.filter(|ending| ending.kept),
                    ..first
                }));
            }
            // It may have written again before it ended.
            let Some(mut last) = folder.load()? else {
                return Ok(None);
            };
            if last.supervisor != first.supervisor {
                continue;
            }
            if last.is_abandoned() {
                return self.remove(name, last.supervisor).map(|()| None);
            }
            last.ending.get_or_insert_with(Ending::supervisor_died).kept = false;
            last.restarting = false;
            last.attachments.links.clear();
            return Ok(Some(last));
        }
    }

    fn find_all(&self, wait_if: fn(&Record) -> bool) -> Result<Vec<Record>, RegistryError> {
        let mut records = Vec::new();
        for entry in if_found(fs::read_dir(&self.0))
            .map_err(failed(&self.0))?
            .into_iter()
            .flatten()
        {
            let file_name = entry.map_err(failed(&self.0))?.file_name();
            if let Ok(name) = file_name.to_string_lossy().parse() {
                records.extend(self.find(&name, wait_if)?);
            }
        }
        records.sort_by(|a, b| (a.created, &a.name).cmp(&(b.created, &b.name)));
        Ok(records)
    }

    pub fn get(&self, name: &Name) -> Result<Record, RegistryError> {
        self.find(name, was_cut_short)?
            .ok_or_else(|| RegistryError::Unknown(name.clone()))
    }

    /// Waits for nobody.
    pub fn is_kept(&self, name: &Name) -> bool {
        (self.find(name, |_| false)).is_ok_and(|found| found.is_some_and(|it| it.is_kept()))
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<Record>, RegistryError> {
        self.find_all(was_cut_short)
    }

    /// Waits for nobody: the caller holds the placement lock, which one of them may be awaiting.
    pub(crate) fn list_at_once(&self) -> Result<Vec<Record>, RegistryError> {
        self.find_all(|_| false)
    }

    /// As [`Self::list`], once each guest that is on its way out has given everything back.
    pub fn settle(&self) -> Result<Vec<Record>, RegistryError> {
        self.find_all(Record::is_ending)
    }
}

/// Whoever has just killed a process expects to see the result.
fn was_cut_short(record: &Record) -> bool {
    record.supervisor.is_doomed() || record.is_abandoned()
}

#[cfg(test)]
mod tests;
