//! The commands that are connected to this supervisor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::net::{SocketFlags, accept_with};

use crate::link::{self, Link, Reply, Request};
use crate::{Folder, Record};

pub type ClientId = u64;

/// The `cokern run` that started us.
pub const OWNER: ClientId = 0;

pub struct Clients {
    listener: OwnedFd,
    links: BTreeMap<ClientId, Arc<Link>>,
    last_id: ClientId,
}

impl Clients {
    pub fn listen(path: &Path, owner: Arc<Link>) -> io::Result<Self> {
        Ok(Self {
            listener: link::listen(path)?,
            links: [(OWNER, owner)].into(),
            last_id: OWNER,
        })
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    pub fn iter(&self) -> impl Iterator<Item = (ClientId, BorrowedFd<'_>)> {
        self.links.iter().map(|(&id, link)| (id, link.as_fd()))
    }

    pub fn get(&self, id: ClientId) -> Option<Arc<Link>> {
        self.links.get(&id).cloned()
    }

    pub fn has_owner(&self) -> bool {
        self.links.contains_key(&OWNER)
    }

    pub fn accept(&mut self) {
        while let Ok(socket) = accept_with(&self.listener, SocketFlags::CLOEXEC) {
            self.last_id += 1;
            self.links.insert(self.last_id, Arc::new(socket.into()));
        }
    }

    /// `None` if that client has hung up, and is now forgotten.
    pub fn receive(&mut self, id: ClientId) -> Option<Request> {
        let request = self.links.get(&id)?.receive().map(|(request, _)| request);
        if request.is_none() {
            self.links.remove(&id);
        }
        request
    }

    pub fn tell(&self, id: ClientId, reply: &Reply) {
        if let Some(link) = self.links.get(&id) {
            link.send(reply, None);
        }
    }

    /// Tells everyone who is connected how the guest ended, if it has, and hangs up on them.
    pub fn announce(&mut self, record: &Record, folder: &Folder) {
        let Some(ending) = &record.ending else { return };
        let log = File::open(folder.log()).ok();
        self.accept();
        for link in std::mem::take(&mut self.links).values() {
            link.send(&Reply::Ended(ending.clone()), log.as_ref().map(File::as_fd));
        }
    }
}
