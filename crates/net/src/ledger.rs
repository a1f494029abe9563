//! Who has a network, and what has been changed for them. A change is entered before it is made
//! and struck out after it is undone, so the file exists whenever there may be something to undo.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use cokern_host::Process;
use cokern_host::state_file::{self, FOLDER, Flaw};
use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Serialize};

use crate::link::LinkId;
use crate::publish::Publish;
use crate::{Error, dns};

pub const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nat {
    pub address: Ipv4Addr,
    pub name_server: dns::Ports,
    pub publishes: Vec<Publish>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attachment {
    Nat(Nat),
    Bridge { bridge: LinkId, mac: [u8; 6] },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub name: String,
    pub tap: String,
    pub supervisor: Process,
    pub keeper: Process,
    pub attachment: Attachment,
}

impl Lease {
    pub fn nat(&self) -> Option<&Nat> {
        match &self.attachment {
            Attachment::Nat(nat) => Some(nat),
            Attachment::Bridge { .. } => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    pub leases: Vec<Lease>,
    /// The indexes of the interfaces on which we have turned forwarding on.
    pub forwarding: Vec<u32>,
    /// Whether any rule of ours may be in a firewall.
    pub has_rules: bool,
    /// How often in a row some of those rules may have resisted removal.
    pub failures: u8,
    /// The digest of our table, while it is known to be loaded.
    pub table: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    ledger: T,
}

/// A command in another network namespace sees other interfaces and rules, and has its own ledger.
fn path() -> Result<PathBuf, Error> {
    let own = Path::new("/proc/self/ns/net");
    let namespace = fs::metadata(own).map_err(failed(own))?.ino();
    Ok(Path::new(FOLDER).join(format!(".net-{namespace}.json")))
}

fn failed<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::File(path.into(), cause.into())
}

impl Ledger {
    pub fn read() -> Result<Self, Error> {
        let path = path()?;
        match state_file::load::<Versioned<Self>>(&path, VERSION) {
            Ok(file) => Ok(file.map(|it| it.ledger).unwrap_or_default()),
            Err(Flaw::Unreadable(cause)) => Err(failed(&path)(cause)),
            Err(Flaw::Damaged(cause)) => Err(failed(&path)(cause)),
            Err(Flaw::Version(other)) => Err(Error::Version(path, other)),
        }
    }
}

/// The right to change the ledger, and the host with it.
pub struct Lock {
    _file: File,
    saved: Ledger,
    pub ledger: Ledger,
}

impl Lock {
    pub fn take() -> Result<Self, Error> {
        let path = Path::new(FOLDER).join(".net");
        let take = || {
            (DirBuilder::new().recursive(true).mode(0o700)).create(FOLDER)?;
            let file = File::create(&path)?;
            file.lock()?;
            // If we are killed, a tool that we started holds the lock until its work is done.
            fcntl_setfd(&file, FdFlags::empty())?;
            io::Result::Ok(file)
        };
        let file = take().map_err(failed(&path))?;
        let ledger = Ledger::read()?;
        Ok(Self {
            _file: file,
            saved: ledger.clone(),
            ledger,
        })
    }

    pub fn save(&mut self) -> Result<(), Error> {
        if self.ledger == self.saved {
            return Ok(());
        }
        let path = path()?;
        let (version, ledger) = (VERSION, &self.ledger);
        match *ledger == Ledger::default() {
            true => fs::remove_file(&path),
            false => state_file::save(&path, &Versioned { version, ledger }),
        }
        .map_err(failed(&path))?;
        self.saved = self.ledger.clone();
        Ok(())
    }
}
