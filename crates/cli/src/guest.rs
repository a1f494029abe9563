//! Finding a guest by name, for the verbs that act on one.

use cokern_supervisor::{Ending, Link, Name, Record, Registry, Reply};

use crate::error::{Error, Result};

/// How often to look for a socket that a supervisor is about to make.
const SOCKET_WAIT: std::time::Duration = std::time::Duration::from_millis(20);

pub fn registry() -> Result<Registry> {
    if rustix::process::geteuid().is_root() {
        Ok(Registry::default())
    } else {
        Err(Error::NotRoot)
    }
}

pub struct Guest {
    pub registry: Registry,
    pub record: Record,
}

impl Guest {
    pub fn find(name: &Name) -> Result<Self> {
        let registry = registry()?;
        Ok(Self {
            record: registry.get(name)?,
            registry,
        })
    }

    pub fn find_running(name: &Name) -> Result<Self> {
        let guest = Self::find(name)?;
        match guest.record.ending {
            Some(ending) => Err(Error::NotRunning(name.clone(), ending)),
            None => Ok(guest),
        }
    }

    /// Tries `connect` until it works. `None` if the supervisor ends first.
    pub fn reach<T>(
        &self,
        connect: impl Fn(&cokern_supervisor::Folder) -> std::io::Result<T>,
    ) -> Option<T> {
        let folder = self.registry.folder(&self.record.name);
        let mut patience = std::time::Duration::ZERO;
        while !self.record.supervisor.wait(Some(patience)) {
            if let Ok(connection) = connect(&folder) {
                return Some(connection);
            }
            patience = SOCKET_WAIT;
        }
        None
    }

    pub fn link(&self) -> Option<Link> {
        self.reach(|folder| Link::connect(&folder.control_socket()))
    }

    /// Waits until the guest has ended and its CPUs and RAM are back.
    pub fn await_end(&self, link: Option<&Link>) -> Ending {
        let told = link.and_then(|link| {
            std::iter::from_fn(|| link.receive()).find_map(|(reply, _)| match reply {
                Reply::Ended(ending) => Some(ending),
                _ => None,
            })
        });
        self.record.supervisor.wait(None);
        told.or_else(|| self.registry.get(&self.record.name).ok()?.ending)
            .unwrap_or_else(Ending::supervisor_died)
    }
}
