//! The threads around the device: each sleeps on one descriptor.

use crate::{
    device::{CLIENT_EVENT, Console, Memory},
    error::Error,
    newline,
};
use cokern_log::LogFile;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    stdio::stdin,
};
use std::{
    os::{fd::AsRawFd, unix::net::UnixListener},
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
};
use vhost::vhost_user::Error::{Disconnected, PartialMessage};
use vhost_user_backend::{Error::HandleRequest, VhostUserDaemon, VringEpollHandler};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::epoll::EventSet;

type Shared = Arc<Mutex<Console>>;

/// One read of this size empties a pipe.
const PIPE_CAPACITY: usize = 64 << 10;

/// Serves until the front end disconnects or something fails.
pub fn serve(front_end: UnixListener, clients: UnixListener, log: LogFile) -> Result<(), Error> {
    let (outcome, outcomes) = mpsc::channel();
    let memory = Memory::new(GuestMemoryMmap::new());
    let console = Arc::new(Mutex::new(Console::new(
        memory.clone(),
        log,
        outcome.clone(),
    )));
    let mut daemon = VhostUserDaemon::new("front-end".to_owned(), console.clone(), memory)?;
    let worker = daemon.get_epoll_handlers().swap_remove(0);
    daemon.start(&mut front_end.into())?;

    let (shared, failure) = (console.clone(), outcome.clone());
    thread::spawn(move || failure.send(accept_clients(&clients, &shared, &worker)));
    let shared = console.clone();
    thread::spawn(move || while stdin_is_ready(None) && forward_stdin(&mut lock(&shared)) {});
    thread::spawn(move || {
        let _ = outcome.send(match daemon.wait() {
            Ok(()) | Err(HandleRequest(Disconnected | PartialMessage)) => Ok(()),
            Err(error) => Err(error.into()),
        });
    });

    let result = outcomes.recv().expect("the console keeps a sender");
    let mut console = lock(&console);
    // A kernel's last words arrive just before the front end leaves.
    forward_stdin(&mut console);
    console.finish();
    result
}

fn lock(console: &Shared) -> MutexGuard<'_, Console> {
    console.lock().unwrap_or_else(PoisonError::into_inner)
}

fn accept_clients(
    listener: &UnixListener,
    console: &Shared,
    worker: &VringEpollHandler<Shared>,
) -> Result<(), Error> {
    let failed = |error| Error::System("accept a client", error);
    listener.set_nonblocking(false).map_err(failed)?;
    loop {
        let (stream, _) = listener.accept().map_err(failed)?;
        // Held so that the worker cannot handle the client's first event before it is added.
        let mut console = lock(console);
        // Edges only: unread input and a half-closed socket both stay readable.
        let events = EventSet::IN | EventSet::OUT | EventSet::EDGE_TRIGGERED;
        worker
            .register_listener(stream.as_raw_fd(), events, CLIENT_EVENT)
            .map_err(failed)?;
        // A client that has already left is no reason to stop.
        let _ = console.clients.add(stream);
    }
}

fn stdin_is_ready(timeout: Option<&Timespec>) -> bool {
    let mut stdin = [PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
    retry_on_intr(|| poll(&mut stdin, timeout)) == Ok(1)
}

/// Sends the clients whatever waits on stdin. Returns false once stdin has ended.
fn forward_stdin(console: &mut Console) -> bool {
    if !stdin_is_ready(Some(&Timespec::default())) {
        return true;
    }
    let mut bytes = vec![0; PIPE_CAPACITY];
    let length = rustix::io::read(stdin(), &mut bytes[..]).unwrap_or(0);
    console
        .clients
        .send(&newline::for_terminal(&bytes[..length]));
    length > 0
}
