//! Messages between a command and a supervisor: one JSON value a packet, and at most one descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::peers::End;
use crate::{Counters, Ending};

const LONGEST_MESSAGE: usize = 64 << 10;
const BACKLOG: i32 = 128;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// For a stream to the agent, once it is ready.
    Session,
    /// Ask the guest to end, and kill it after this long.
    Stop(Duration),
    Kill,
    /// With `anew`, the guest is first asked for its usage.
    Counters {
        anew: bool,
    },
    Dump,
    /// From the owner: let the guest outlive it.
    Detach,
    /// From the owner: its command is over and all its output delivered.
    Finish,
    /// From another supervisor, with its guest's end of a link. Comes with the link's memory.
    Link(End),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// To the owner, before `Ready`.
    Warning(String),
    /// To the owner, while much RAM is lent.
    Zeroing {
        done: u64,
        total: u64,
    },
    /// To an owner that has no command to run, before `Ready`. Comes with the stream.
    Console,
    /// To the owner, unasked: sessions work from now on. A payload's comes with the log.
    Ready,
    Detached,
    /// Comes with the stream.
    Session,
    Counters(Counters),
    /// Comes with the RAM.
    Dump {
        kernel: Range<u64>,
        extents: Vec<Range<u64>>,
    },
    Refused(String),
    /// To everyone, unasked, with the log. CPUs and RAM are back once the supervisor has exited.
    Ended(Ending),
    /// To all but the owner, unasked: this run has ended, and another will follow.
    Restarting(Ending),
}

#[derive(Debug)]
pub struct Connection(OwnedFd);

fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags | SocketFlags::CLOEXEC,
        None,
    )?)
}

pub(crate) fn listen(path: &Path) -> io::Result<OwnedFd> {
    let listener = socket(SocketFlags::NONBLOCK)?;
    // A predecessor leaves its own.
    let _ = std::fs::remove_file(path);
    net::bind(&listener, &SocketAddrUnix::new(path)?)?;
    net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

impl Connection {
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (near, far) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(near), far))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = socket(SocketFlags::empty())?;
        net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(Self(socket))
    }

    /// Never waits. A peer that is gone, or that reads nothing, misses the message.
    pub fn send(&self, message: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) {
        let text = serde_json::to_vec(message).expect("messages are plain data");
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let _ = net::sendmsg(
            &self.0,
            &[IoSlice::new(&text)],
            &mut ancillary,
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        );
    }

    /// Waits for a message. `None` once the peer is gone, or if it makes no sense.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Option<OwnedFd>)> {
        let mut text = vec![0; LONGEST_MESSAGE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut read = || {
            retry_on_intr(|| {
                net::recvmsg(
                    &self.0,
                    &mut [IoSliceMut::new(&mut text)],
                    &mut ancillary,
                    RecvFlags::CMSG_CLOEXEC,
                )
            })
        };
        let received = match read() {
            // A peer that left a message of ours unread. Its own last ones still follow.
            Err(Errno::CONNRESET) => read(),
            result => result,
        };
        let length = received.ok()?.bytes;
        let descriptor = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Some((serde_json::from_slice(&text[..length]).ok()?, descriptor))
    }
}

impl From<OwnedFd> for Connection {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_message_arrives_though_a_request_went_unread() {
        let (near, far) = Connection::pair().unwrap();
        near.send(&Request::Finish, None);
        Connection::from(far).send(
            &Reply::Ended(Ending::killed("killed")),
            Some(io::stdin().as_fd()),
        );
        assert!(matches!(near.receive(), Some((Reply::Ended(_), Some(_)))));
        assert!(near.receive::<Reply>().is_none());
    }
}
