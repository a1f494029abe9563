//! The thread that passes input, signals and resizes on, however blocked the output is.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{Errno, read, retry_on_intr, write};

use super::connection::Sender;
use crate::frame::{Frame, INPUT_WINDOW, MAX_DATA};
use crate::{Command, WindowSize};

/// As with Docker, this is the way out where the far end has hung.
const INTERRUPTIONS_TO_GIVE_UP: usize = 3;

/// Dropping it ends the thread. That is not awaited: where another process reads the same input,
/// a read can block even after a poll.
pub struct Forwarder(Arc<Shared>);

struct Shared {
    credit: AtomicUsize,
    stopped: AtomicBool,
    interruptions: AtomicUsize,
    changed: OwnedFd,
}

impl Forwarder {
    pub fn start(
        sender: Arc<Sender>,
        signals: &'static OwnedFd,
        command: &Command,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            credit: AtomicUsize::new(INPUT_WINDOW),
            stopped: AtomicBool::new(false),
            interruptions: AtomicUsize::new(0),
            changed: eventfd(0, EventfdFlags::CLOEXEC)?,
        });
        let forwarder = Self(Arc::clone(&shared));
        let input_open = command.stdin;
        thread::Builder::new().spawn(move || forward(&shared, &sender, signals, input_open))?;
        Ok(forwarder)
    }

    pub fn grant(&self, count: u32) {
        self.0.credit.update(SeqCst, SeqCst, |credit| {
            (credit + count as usize).min(INPUT_WINDOW)
        });
        self.wake();
    }

    pub fn has_given_up(&self) -> bool {
        self.0.interruptions.load(SeqCst) >= INTERRUPTIONS_TO_GIVE_UP
    }

    fn wake(&self) {
        // An eventfd takes 2^64 of these.
        let _ = write(&self.0.changed, &1u64.to_ne_bytes());
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.0.stopped.store(true, SeqCst);
        self.wake();
    }
}

fn forward(
    shared: &Shared,
    sender: &Sender,
    signals: &OwnedFd,
    mut input_open: bool,
) -> Result<(), Errno> {
    let stdin = io::stdin();
    let mut buffer = vec![0; MAX_DATA];
    loop {
        let allowed = shared.credit.load(SeqCst).min(MAX_DATA);
        let mut sources = [
            PollFd::new(&shared.changed, PollFlags::IN),
            PollFd::new(signals, PollFlags::IN),
            PollFd::new(&stdin, PollFlags::IN),
        ];
        let watched = if input_open && allowed > 0 { 3 } else { 2 };
        retry_on_intr(|| poll(&mut sources[..watched], None))?;
        let [changed, signalled, readable] = sources.map(|source| !source.revents().is_empty());
        if changed {
            read(&shared.changed, &mut [0; 8])?;
        }
        if shared.stopped.load(SeqCst) {
            return Ok(());
        }
        let mut number = [0];
        if signalled && read(signals, &mut number) == Ok(1) {
            if matches!(number[0].into(), libc::SIGINT | libc::SIGTERM)
                && shared.interruptions.fetch_add(1, SeqCst) + 1 == INTERRUPTIONS_TO_GIVE_UP
            {
                sender.hang_up();
                return Ok(());
            }
            sender.send(&match number[0].into() {
                libc::SIGWINCH => Frame::Resize(WindowSize::current()),
                _ => Frame::Signal(number[0]),
            });
        }
        if readable {
            match read(&stdin, &mut buffer[..allowed]) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => {
                    input_open = false;
                    sender.send(&Frame::EndOfInput);
                }
                Ok(count) => {
                    shared.credit.fetch_sub(count, SeqCst);
                    sender.send(&Frame::Input(&buffer[..count]));
                }
            }
        }
    }
}
