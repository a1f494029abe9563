//! What a supervisor keeps from one run of its guest to the next: the record, and its clients.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use crate::clients::{ClientId, Clients, OWNER};
use crate::{Ending, Folder, HeldSignals, Record, Registry, RegistryError, Reply, Request};

/// In the order in which they are served.
#[derive(Clone, Copy)]
pub enum Caller {
    Termination,
    Client(ClientId),
    NewClient,
}

/// What only the one who runs the guest can answer.
pub enum Demand {
    Stop(Duration),
    End(Ending),
    Other(ClientId, Request, Option<OwnedFd>),
}

pub struct Post<'a> {
    pub registry: &'a Registry,
    pub record: Record,
    pub clients: Clients,
    /// Those who want a session, once the guest is ready.
    pub awaiting_sessions: Vec<ClientId>,
    /// Of this run.
    pub ready_since: Option<Instant>,
    /// Never dropped: a SIGTERM that we have obeyed would then cut the rest short.
    termination: ManuallyDrop<HeldSignals>,
}

impl<'a> Post<'a> {
    pub fn new(registry: &'a Registry, record: Record, clients: Clients) -> io::Result<Self> {
        Ok(Self {
            registry,
            record,
            clients,
            awaiting_sessions: Vec::new(),
            ready_since: None,
            termination: ManuallyDrop::new(HeldSignals::hold(&[libc::SIGTERM])?),
        })
    }

    pub fn folder(&self) -> Folder {
        self.registry.folder(&self.record.name)
    }

    pub fn save(&self) -> Result<(), RegistryError> {
        self.folder().save(&self.record)
    }

    /// Each with what becomes readable when there is something to [`Self::hear`].
    pub fn callers(&self) -> impl Iterator<Item = (Caller, BorrowedFd<'_>)> {
        let termination = (Caller::Termination, self.termination.as_fd());
        let clients = self
            .clients
            .iter()
            .map(|(id, link)| (Caller::Client(id), link));
        ((!self.record.told_to_end)
            .then_some(termination)
            .into_iter())
        .chain(clients)
        .chain([(Caller::NewClient, self.clients.listener())])
    }

    pub fn hear(&mut self, caller: Caller) -> Result<Option<Demand>, RegistryError> {
        let demand = match caller {
            Caller::Termination => Some(Demand::Stop(self.record.grace)),
            Caller::Client(id) => self.hear_client(id)?,
            Caller::NewClient => {
                self.clients.accept();
                None
            }
        };
        self.record.told_to_end |= matches!(demand, Some(Demand::Stop(_) | Demand::End(_)));
        Ok(demand)
    }

    fn hear_client(&mut self, id: ClientId) -> Result<Option<Demand>, RegistryError> {
        Ok(match self.clients.receive(id) {
            None if id == OWNER && self.record.owner.is_some() => {
                Some(Demand::End(Ending::killed("its `cokern run` is gone")))
            }
            None => {
                self.awaiting_sessions.retain(|&waiting| waiting != id);
                None
            }
            Some((Request::Detach, _)) if id == OWNER => {
                self.record.owner = None;
                self.save()?;
                self.clients.tell(OWNER, &Reply::Detached);
                None
            }
            Some((Request::Stop(grace), _)) => Some(Demand::Stop(grace)),
            Some((Request::Kill, _)) => Some(Demand::End(Ending::killed("killed"))),
            Some((request, descriptor)) => Some(Demand::Other(id, request, descriptor)),
        })
    }

    pub fn publish_end(&mut self, ending: Ending, stays: bool) -> Result<(), RegistryError> {
        self.record.ending = Some(ending);
        self.record.restarting = false;
        // One that ends before `run -d` has returned stays too, for its log.
        if stays && self.clients.has_owner() {
            self.record.owner = None;
        }
        let saved = self.save();
        self.clients.announce(&self.record, &self.folder());
        saved
    }
}
