//! The attached `cokern console` clients. Nothing here blocks.
//!
//! Input stays in a client's socket until the guest has a buffer for it, which holds the client
//! back. Output cannot wait, because the guest spins meanwhile: a client far behind misses some.

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionread,
};
use std::{
    collections::VecDeque,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
};

const MAX_CLIENTS: usize = 8;

/// How much output is kept for one client, beyond what its socket holds.
const MAX_BACKLOG: usize = 1 << 20;

#[derive(Default)]
pub struct Clients(VecDeque<Client>);

struct Client {
    stream: UnixStream,
    backlog: VecDeque<u8>,
}

impl Clients {
    /// Attaches a client, or tells it that there are too many.
    pub fn add(&mut self, mut stream: UnixStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        self.tend();
        if self.0.len() == MAX_CLIENTS {
            let refusal = format!("cokern: this console has {MAX_CLIENTS} clients; detach one\r\n");
            return stream.write_all(refusal.as_bytes());
        }
        self.0.push_back(Client {
            stream,
            backlog: VecDeque::new(),
        });
        Ok(())
    }

    pub fn send(&mut self, bytes: &[u8]) {
        for client in &mut self.0 {
            if client.backlog.len() + bytes.len() <= MAX_BACKLOG {
                client.backlog.extend(bytes);
            }
            client.flush();
        }
    }

    /// Reads input from one client, each in turn, and returns its length.
    pub fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        (0..self.0.len()).find_map(|_| {
            self.0.rotate_left(1);
            self.0
                .back_mut()?
                .stream
                .read(into)
                .ok()
                .filter(|&length| length > 0)
        })
    }

    /// Sends what has been waiting, and forgets the clients that have gone.
    pub fn tend(&mut self) {
        self.0.iter_mut().for_each(Client::flush);
        self.0.retain(|client| !client.is_gone());
    }
}

impl Client {
    fn flush(&mut self) {
        while !self.backlog.is_empty() {
            match self.stream.write(self.backlog.as_slices().0) {
                Ok(length) => drop(self.backlog.drain(..length)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => self.backlog.clear(),
            }
        }
    }

    /// Whether it has closed both directions, and the guest has had all of its input.
    fn is_gone(&self) -> bool {
        let mut state = [PollFd::new(&self.stream, PollFlags::empty())];
        poll(&mut state, Some(&Timespec::default())).is_ok()
            && state[0].revents().contains(PollFlags::HUP)
            && ioctl_fionread(&self.stream).unwrap_or(0) == 0
    }
}
