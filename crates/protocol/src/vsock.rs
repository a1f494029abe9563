//! Both ends of the vsock connections between a host and a guest's agent.
//!
//! Any user of the host can open a vsock, but only root can bind a port below 1024, and only the
//! guest's supervisor knows the token. The agent asks for both.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use libc::{VMADDR_CID_ANY, VMADDR_CID_HOST, VMADDR_PORT_ANY};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::Token;

const AGENT_PORT: u32 = cokern_abi::COKERN_AGENT_PORT;

const FIRST_UNPRIVILEGED_PORT: u32 = 1024;
/// The kernel's default of two seconds is too short for a busy guest.
const CONNECT_TIMEOUT: libc::timeval = libc::timeval {
    tv_sec: 120,
    tv_usec: 0,
};
/// vsock has no TIME_WAIT, so a reset meant for a port's last user can answer our request.
const CONNECT_ATTEMPTS: u32 = 4;
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);
/// Deep, so that a burst of strangers leaves room for a real client.
const BACKLOG: i32 = 4096;
const SO_VM_SOCKETS_CONNECT_TIMEOUT: libc::c_int = 6;

/// Opens a session's stream to the guest `cid`. Needs `CAP_NET_BIND_SERVICE`.
pub fn connect_to_agent(cid: u32, token: &Token) -> io::Result<OwnedFd> {
    let mut attempts_left = CONNECT_ATTEMPTS;
    loop {
        let socket = Socket::new(Domain::VSOCK, Type::STREAM, None)?;
        bind_privileged_port(&socket)?;
        attempts_left -= 1;
        match introduce(socket, &SockAddr::vsock(cid, AGENT_PORT), token) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset && attempts_left > 0 => {}
            result => return result,
        }
    }
}

/// Opens the control connection, from within a guest.
pub fn connect_to_host(port: u32, token: &Token) -> io::Result<OwnedFd> {
    let socket = Socket::new(Domain::VSOCK, Type::STREAM, None)?;
    introduce(socket, &SockAddr::vsock(VMADDR_CID_HOST, port), token)
}

fn bind_privileged_port(socket: &Socket) -> io::Result<()> {
    // Start somewhere new each time, to keep away from ports that have just been closed.
    static BOUND: AtomicU32 = AtomicU32::new(0);
    let first = std::process::id().wrapping_add(BOUND.fetch_add(1, Ordering::Relaxed))
        % FIRST_UNPRIVILEGED_PORT;
    for port in (first..FIRST_UNPRIVILEGED_PORT).chain(0..first) {
        match socket.bind(&SockAddr::vsock(VMADDR_CID_ANY, port)) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            result => return result,
        }
    }
    Err(io::Error::new(
        ErrorKind::AddrInUse,
        "all 1024 privileged vsock ports are in use; end some sessions",
    ))
}

fn introduce(mut socket: Socket, peer: &SockAddr, token: &Token) -> io::Result<OwnedFd> {
    let timeout = CONNECT_TIMEOUT;
    let length = libc::socklen_t::try_from(size_of_val(&timeout)).map_err(io::Error::other)?;
    // SAFETY: the pointer and the length describe `timeout`, which outlives the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::AF_VSOCK,
            SO_VM_SOCKETS_CONNECT_TIMEOUT,
            (&raw const timeout).cast(),
            length,
        )
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    while let Err(error) = socket.connect(peer) {
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    socket.write_all(token.as_bytes())?;
    Ok(socket.into())
}

fn listen(port: u32) -> io::Result<Socket> {
    let socket = Socket::new(Domain::VSOCK, Type::STREAM, None)?;
    socket.bind(&SockAddr::vsock(VMADDR_CID_ANY, port))?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Where a supervisor awaits its agent's control connection.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    port: u32,
}

impl Listener {
    /// Listens on any free port.
    pub fn bind() -> io::Result<Self> {
        let socket = listen(VMADDR_PORT_ANY)?;
        socket.set_nonblocking(true)?;
        let (_, port) = socket
            .local_addr()?
            .as_vsock_address()
            .ok_or(ErrorKind::InvalidData)?;
        Ok(Self { socket, port })
    }

    pub fn port(&self) -> u32 {
        self.port
    }

    /// Takes one waiting connection without blocking. `None` if there was none, or if it came from
    /// another CID, in which case it is closed.
    pub fn accept_from(&self, cid: u32) -> io::Result<Option<OwnedFd>> {
        match self.socket.accept() {
            Ok((socket, peer)) => Ok(peer
                .as_vsock_address()
                .is_some_and(|(peer, _)| peer == cid)
                .then(|| socket.into())),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Where the agent awaits sessions.
#[derive(Debug)]
pub struct AgentListener(Socket);

/// A connection from a privileged port of the host that has yet to show the token.
#[derive(Debug)]
pub struct Caller(Socket);

impl AgentListener {
    pub fn bind() -> io::Result<Self> {
        listen(AGENT_PORT).map(Self)
    }

    /// Waits for a caller. Everyone else is closed at once, unread.
    pub fn accept(&self) -> io::Result<Caller> {
        loop {
            let (socket, peer) = self.0.accept()?;
            if let Some((VMADDR_CID_HOST, ..FIRST_UNPRIVILEGED_PORT)) = peer.as_vsock_address() {
                return Ok(Caller(socket));
            }
        }
    }
}

impl Caller {
    /// Gives the stream if the caller promptly sends `token`.
    pub fn authenticate(mut self, token: &Token) -> Option<OwnedFd> {
        let mut shown = [0; Token::LENGTH];
        self.0.set_read_timeout(Some(TOKEN_TIMEOUT)).ok()?;
        self.0.read_exact(&mut shown).ok()?;
        self.0.set_read_timeout(None).ok()?;
        (Token::from_bytes(shown) == *token).then(|| self.0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_right_token_admits_a_caller() {
        let token = Token::from_bytes([7; 32]);
        for (shown, admitted) in [(&[7; 32][..], true), (&[8; 32], false), (&[7; 31], false)] {
            let (mut near, far) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
            near.write_all(shown).unwrap();
            drop(near);
            assert_eq!(Caller(far).authenticate(&token).is_some(), admitted);
        }
    }
}
