//! The commands that are connected to this supervisor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::net::{SocketFlags, accept_with};

use crate::connection::{self, Connection, Reply, Request};
use crate::{Folder, Record};

pub type ClientId = u64;

/// The `cokern run` that started us.
pub const OWNER: ClientId = 0;

pub struct Clients {
    listener: OwnedFd,
    connections: BTreeMap<ClientId, Arc<Connection>>,
    last_id: ClientId,
    /// Those from here on have not been told of the end.
    first_untold: ClientId,
}

impl Clients {
    pub fn listen(path: &Path, owner: Arc<Connection>) -> io::Result<Self> {
        Ok(Self {
            listener: connection::listen(path)?,
            connections: [(OWNER, owner)].into(),
            last_id: OWNER,
            first_untold: OWNER,
        })
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    pub fn iter(&self) -> impl Iterator<Item = (ClientId, BorrowedFd<'_>)> {
        self.connections
            .iter()
            .map(|(&id, connection)| (id, connection.as_fd()))
    }

    pub fn get(&self, id: ClientId) -> Option<Arc<Connection>> {
        self.connections.get(&id).cloned()
    }

    pub fn has_owner(&self) -> bool {
        self.connections.contains_key(&OWNER)
    }

    pub fn accept(&mut self) {
        while let Ok(socket) = accept_with(&self.listener, SocketFlags::CLOEXEC) {
            self.last_id += 1;
            self.connections
                .insert(self.last_id, Arc::new(socket.into()));
        }
    }

    /// `None` if that client has hung up, and is now forgotten.
    pub fn receive(&mut self, id: ClientId) -> Option<(Request, Option<OwnedFd>)> {
        let request = self.connections.get(&id)?.receive();
        if request.is_none() {
            self.connections.remove(&id);
        }
        request
    }

    /// It is a client no more.
    pub fn take(&mut self, id: ClientId) -> Option<Arc<Connection>> {
        self.connections.remove(&id)
    }

    pub fn tell(&self, id: ClientId, reply: &Reply) {
        if let Some(connection) = self.connections.get(&id) {
            connection.send(reply, None);
        }
    }

    pub fn tell_all_but(&mut self, exception: ClientId, reply: &Reply) {
        self.accept();
        let others = self.connections.iter().filter(|&(&id, _)| id != exception);
        others.for_each(|(_, connection)| connection.send(reply, None));
    }

    /// Tells everyone who is connected how the guest ended, if it has and they do not know yet.
    pub fn announce(&mut self, record: &Record, folder: &Folder) {
        let Some(ending) = &record.ending else { return };
        let log = File::open(folder.log()).ok();
        self.accept();
        let first_untold = std::mem::replace(&mut self.first_untold, self.last_id + 1);
        for (_, connection) in self.connections.range(first_untold..) {
            connection.send(&Reply::Ended(ending.clone()), log.as_ref().map(File::as_fd));
        }
    }
}
