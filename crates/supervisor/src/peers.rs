//! Makes a guest's links, together with its peers' supervisors.
//!
//! Of two guests, the one that comes up later makes the link, and hands it to the other's
//! supervisor. Their connection lasts as long as the link. No traffic passes here, and cokern.ko
//! closes a link by itself when either guest stops.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use cokern_abi::cokern_link_ends;
use cokern_host::name_field;
use cokern_protocol::control::HostMessage;
use serde::{Deserialize, Serialize};

use crate::launch::Guest;
use crate::link_plan::{LinkError, MOST_LINKS, link_address, peers_of};
use crate::{Connection, Name, Record, Registry, RegistryError, Request};

/// One end of a link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    name: Name,
    cid: u32,
    address: Ipv4Addr,
    #[serde(default)]
    via: Option<Name>,
}

impl End {
    fn of(record: &Record) -> Option<Self> {
        Some(Self {
            name: record.name.clone(),
            cid: record.cid?,
            address: record.link_address?,
            via: record.via.clone(),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
enum News {
    /// The sender's guest has its interface, its address and the other's name.
    Up,
    Refused(String),
}

/// A link that this guest set out to make, and did not.
pub struct Failure {
    pub peer: Name,
    pub why: String,
}

struct Peer {
    name: Name,
    connection: Arc<Connection>,
    /// It goes out through this guest, whose end is not up until that works.
    needs_route: bool,
    our_end_is_up: bool,
    their_end_is_up: bool,
    /// We made it, and the boot waits for it.
    awaited: bool,
}

impl Peer {
    fn is_up(&self) -> bool {
        self.our_end_is_up && self.their_end_is_up
    }

    fn failure(&self, why: &str) -> Option<Failure> {
        (self.awaited && !self.is_up()).then(|| Failure {
            peer: self.name.clone(),
            why: why.into(),
        })
    }
}

const GONE: &str = "it is not running any more";

/// By CID, which a guest that restarts does not keep.
#[derive(Default)]
pub struct Peers {
    own: Option<End>,
    peers: BTreeMap<u32, Peer>,
}

impl Peers {
    /// Once the agent is ready: lets later guests link to this one, and links it to earlier ones.
    pub fn come_up(
        &mut self,
        guest: &Guest,
        registry: &Registry,
        record: &mut Record,
    ) -> Result<Vec<Failure>, RegistryError> {
        let lock = registry.lock_links()?;
        let others = registry.list_at_once()?;
        record.link_address = link_address(&record.name, record.old_link_address, &others);
        registry.folder(&record.name).save(record)?;
        drop(lock);

        self.own = End::of(record);
        let mut failures = Vec::new();
        let peers: Vec<_> = (peers_of(record, &others).into_iter().filter_map(End::of)).collect();
        for name in &record.wanted_links {
            if !peers.iter().any(|peer| peer.name == *name) {
                let (peer, why) = (name.clone(), GONE.into());
                failures.push(Failure { peer, why });
            }
        }
        for end in peers {
            let peer = end.name.clone();
            if let Err(why) = self.offer(guest, registry, end) {
                failures.push(Failure { peer, why });
            }
        }
        Ok(failures)
    }

    fn offer(&mut self, guest: &Guest, registry: &Registry, end: End) -> Result<(), String> {
        let socket = registry.folder(&end.name).control_socket();
        let connection = Arc::new(Connection::connect(&socket).map_err(|_| GONE)?);
        let share = (guest.remains.partition.open_link()).map_err(|error| error.to_string())?;
        // Our end first: whatever becomes of us then, the peer's end is closed after it.
        let own = self.add(guest, &share, end, Arc::clone(&connection), true)?;
        connection.send(&Request::Link(own), Some(share.as_fd()));
        Ok(())
    }

    /// Takes the other end of a link that a later guest has made.
    pub fn accept(&mut self, guest: &Guest, share: &OwnedFd, end: End, from: Arc<Connection>) {
        if let Err(why) = self.add(guest, share, end, Arc::clone(&from), false) {
            from.send(&News::Refused(why), None);
        }
    }

    /// Returns our end.
    fn add(
        &mut self,
        guest: &Guest,
        share: &OwnedFd,
        end: End,
        connection: Arc<Connection>,
        awaited: bool,
    ) -> Result<End, String> {
        let own = self.own.clone().ok_or("it is still booting")?;
        if self.peers.len() == MOST_LINKS {
            return Err(LinkError::TooMany(own.name).to_string());
        }
        let ends = cokern_link_ends {
            name: name_field(end.name.as_str()),
            cid: own.cid,
            peer_cid: end.cid,
            address: own.address.to_bits(),
            peer_address: end.address.to_bits(),
        };
        (guest.remains.partition.attach_link(share, ends)).map_err(|error| error.to_string())?;
        guest.agent.send(HostMessage::LinkAdded(end.cid));
        let peer = Peer {
            needs_route: end.via.as_ref() == Some(&own.name),
            name: end.name,
            connection,
            our_end_is_up: false,
            their_end_is_up: false,
            awaited,
        };
        self.peers.insert(end.cid, peer);
        Ok(own)
    }

    /// The agent says so.
    pub fn link_is_up(&mut self, guest: &Guest, cid: u32) {
        match self.peers.get(&cid) {
            Some(peer) if peer.needs_route => guest.agent.send(HostMessage::Route(cid)),
            _ => self.our_end_is_up(cid),
        }
    }

    pub fn cannot_route(&mut self, guest: &Guest, cid: u32) -> Option<Failure> {
        let own = &self.own.as_ref()?.name;
        let why = format!("{own} cannot route; see `cokern logs {own}`");
        (self.peers.get(&cid)?.connection).send(&News::Refused(why.clone()), None);
        self.remove(guest, cid, &why)
    }

    pub fn our_end_is_up(&mut self, cid: u32) {
        if let Some(peer) = self.peers.get_mut(&cid).filter(|peer| !peer.our_end_is_up) {
            peer.our_end_is_up = true;
            peer.connection.send(&News::Up, None);
        }
    }

    /// Each peer's CID, with what becomes readable when it has [`Self::news`].
    pub fn connections(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        (self.peers.iter()).map(|(&cid, peer)| (cid, peer.connection.as_fd()))
    }

    pub fn news(&mut self, guest: &Guest, cid: u32) -> Option<Failure> {
        let peer = self.peers.get_mut(&cid)?;
        let why = match peer.connection.receive() {
            Some((News::Up, _)) => {
                peer.their_end_is_up = true;
                return None;
            }
            Some((News::Refused(why), _)) => why,
            None => GONE.into(),
        };
        self.remove(guest, cid, &why)
    }

    fn remove(&mut self, guest: &Guest, cid: u32, why: &str) -> Option<Failure> {
        guest.agent.send(HostMessage::LinkRemoved(cid));
        self.peers.remove(&cid)?.failure(why)
    }

    pub fn is_waiting(&self) -> bool {
        (self.peers.values()).any(|peer| peer.awaited && !peer.is_up())
    }

    /// The links may still come up.
    pub fn stop_waiting(&mut self) -> Vec<Failure> {
        let why = "it does not answer; its kernel may have hung";
        let failures = (self.peers.values().filter_map(|peer| peer.failure(why))).collect();
        (self.peers.values_mut()).for_each(|peer| peer.awaited = false);
        failures
    }

    /// Those whose links work.
    pub fn names(&self) -> Vec<String> {
        let up = self.peers.values().filter(|peer| peer.is_up());
        let mut names: Vec<_> = up.map(|peer| peer.name.to_string()).collect();
        names.sort();
        names
    }
}
