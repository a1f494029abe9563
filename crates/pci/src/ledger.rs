//! A file for each function that is away from its driver. It is written before the first change and
//! removed after the last, so it exists whenever there may be something to undo.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use cokern_host::Process;
use cokern_host::state_file::{self, Flaw};
use serde::{Deserialize, Serialize};

use crate::error::{Problem, failed};
use crate::{Address, sysfs};

pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub guest: String,
    pub supervisor: Process,
    /// These two are as they were before the loan.
    pub driver: Option<String>,
    pub driver_override: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    loan: T,
}

fn folder() -> PathBuf {
    Path::new(state_file::FOLDER).join(".pci")
}

fn path(address: Address) -> PathBuf {
    folder().join(address.to_string())
}

pub fn addresses() -> Vec<Address> {
    (sysfs::entries(folder()).filter_map(|file| sysfs::name_of(&file).parse().ok())).collect()
}

impl Entry {
    /// Only root sees any.
    pub fn read(address: Address) -> Result<Option<Self>, Problem> {
        const ACTION: &str = "read the record of its loan";
        match state_file::load::<Versioned<Self>>(&path(address), VERSION) {
            Ok(file) => Ok(file.map(|it| it.loan)),
            Err(Flaw::Unreadable(it)) if it.kind() == ErrorKind::PermissionDenied => Ok(None),
            Err(Flaw::Unreadable(cause)) => Err(failed(ACTION)(cause)),
            Err(Flaw::Damaged(cause)) => Err(failed(ACTION)(cause)),
            Err(Flaw::Version(other)) => Err(Problem::Version(path(address), other)),
        }
    }
}

/// The right to change the ledger, and which driver a function has.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn take() -> io::Result<Self> {
        (DirBuilder::new().recursive(true).mode(0o700)).create(folder())?;
        let file = File::open(folder())?;
        file.lock().map(|()| Self { _file: file })
    }

    pub fn enter(&self, address: Address, loan: &Entry) -> io::Result<()> {
        let version = VERSION;
        state_file::save(&path(address), &Versioned { version, loan })
    }

    pub fn strike_out(&self, address: Address) -> io::Result<()> {
        fs::remove_file(path(address))
    }
}
