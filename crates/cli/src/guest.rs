//! Finding a guest by name, for the verbs that act on one.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use cokern_supervisor::{
    Connection, Ending, Folder, Name, Record, Registry, RegistryError, Reply, Request,
};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::error::{Error, Result};

/// How often to look for a socket that a supervisor is about to make.
const SOCKET_WAIT: Duration = Duration::from_millis(20);
const BOOT_POLL: Duration = Duration::from_millis(100);
/// A guest that takes a stream down with it is reported within this time.
const NEWS_DELAY: Duration = Duration::from_secs(15);
/// A supervisor answers at once, unless it is launching its guest.
const ANSWER_TIME: Duration = Duration::from_secs(120);

/// Takes back the network and the PCI functions of each guest whose supervisor was killed.
pub fn sweep() {
    cokern_net::sweep();
    cokern_pci::sweep();
}

pub fn registry() -> Result<Registry> {
    if rustix::process::geteuid().is_root() {
        sweep();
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

    /// `action` is for the refusal of a payload.
    pub fn find_running_linux(name: &Name, action: &'static str) -> Result<Self> {
        let guest = Self::find_running(name)?;
        match guest.record.payload {
            Some(_) => Err(Error::IsPayload(name.clone(), action)),
            None => Ok(guest),
        }
    }

    /// Tries `connect` until it works. `None` if the supervisor ends first.
    pub fn reach<T>(&self, connect: impl Fn(&Folder) -> io::Result<T>) -> Option<T> {
        let folder = self.registry.folder(&self.record.name);
        let mut patience = Duration::ZERO;
        while !self.record.supervisor.wait(Some(patience)) {
            if let Ok(connection) = connect(&folder) {
                return Some(connection);
            }
            patience = SOCKET_WAIT;
        }
        None
    }

    pub fn connection(&self) -> Option<Connection> {
        self.reach(|folder| Connection::connect(&folder.control_socket()))
    }

    /// Passes over unasked news. `None` if the supervisor ends first.
    pub fn ask(
        &self,
        connection: &Connection,
        request: &Request,
    ) -> Result<Option<(Reply, Option<OwnedFd>)>> {
        let _ = set_socket_timeout(connection, Timeout::Recv, Some(ANSWER_TIME));
        connection.send(request, None);
        let is_answer =
            |(reply, _): &(Reply, _)| !matches!(reply, Reply::Ended(_) | Reply::Restarting(_));
        match std::iter::from_fn(|| connection.receive()).find(is_answer) {
            None if !self.record.supervisor.wait(Some(NEWS_DELAY)) => Err(Error::NoAnswer(
                self.record.name.clone(),
                self.record.supervisor.pid,
            )),
            answer => Ok(answer),
        }
    }

    /// Waits until other guests can link to it, which a booting one's own deadline bounds.
    pub fn await_boot(&self) -> Result<()> {
        let mut record = self.record.clone();
        while record.ending.is_none() && record.link_address.is_none() {
            if let Some(ending) = record.last_ending.take_if(|_| record.restarting) {
                return Err(Error::Restarting(record.name, ending));
            }
            record.supervisor.wait(Some(BOOT_POLL));
            record = self.registry.get(&record.name)?;
        }
        (record.ending).map_or(Ok(()), |ending| Err(Error::NotRunning(record.name, ending)))
    }

    /// Waits until the guest has ended for good and its CPUs and RAM are back. Fails for one that was
    /// removed before it could be asked.
    pub fn await_end(&self, connection: Option<&Connection>) -> Result<Ending> {
        let told = connection.and_then(last_news);
        if !told.as_ref().is_some_and(|ending| ending.kept) && !self.record.is_kept() {
            self.record.supervisor.wait(None);
        }
        let stored = || {
            let record = self.registry.get(&self.record.name).ok()?;
            record
                .ending
                .filter(|_| record.supervisor == self.record.supervisor)
        };
        (told.or_else(stored))
            .or_else(|| connection.map(|_| Ending::supervisor_died()))
            .ok_or_else(|| RegistryError::Unknown(self.record.name.clone()).into())
    }

    /// The error for a verb that finds the guest gone.
    pub fn not_running(&self) -> Error {
        self.await_end(None).map_or_else(
            |error| error,
            |ending| Error::NotRunning(self.record.name.clone(), ending),
        )
    }

    /// A stream from the guest has broken. Returns the guest's ending, if that is why.
    pub fn explain_break(&self, connection: &Connection) -> Option<Ending> {
        let _ = set_socket_timeout(connection, Timeout::Recv, Some(NEWS_DELAY));
        let supervisor = self.record.supervisor;
        let ending = match connection.receive() {
            Some((
                Reply::Restarting(ending) | Reply::Ended(ending @ Ending { kept: true, .. }),
                _,
            )) => return Some(ending),
            Some((Reply::Ended(ending), _)) => ending,
            _ => supervisor.is_doomed().then(Ending::supervisor_died)?,
        };
        // So that the next command finds it ended too.
        supervisor.wait(None);
        Some(ending)
    }
}

/// Passes over the endings after which it restarts.
pub fn last_news(connection: &Connection) -> Option<Ending> {
    std::iter::from_fn(|| connection.receive()).find_map(|(reply, _)| match reply {
        Reply::Ended(ending) => Some(ending),
        _ => None,
    })
}
