//! A shell on a guest's console, started only when someone types a line there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::termios::{QueueSelector, tcflush};

use crate::launch;

const PORT: &str = "/dev/hvc0";

/// Returns only if there is no console.
pub fn offer_shell() -> io::Result<()> {
    loop {
        // A shell's exit hangs the terminal up, so each needs it opened anew.
        let terminal = open()?;
        // The line stays unread: it is the shell's first command.
        let mut typed = [PollFd::new(&terminal, PollFlags::IN)];
        retry_on_intr(|| poll(&mut typed, None))?;
        if typed[0].revents().contains(PollFlags::HUP) {
            continue;
        }
        match launch::start_shell(&terminal) {
            Ok(shell) => drop(shell.wait()?),
            Err(error) => {
                tcflush(&terminal, QueueSelector::IFlush)?;
                writeln!(File::from(terminal), "cokern: {error}")?;
            }
        }
    }
}

/// The port may come a little after its driver, and no event says when it can be opened. The waits
/// double, and end after about a minute.
fn open() -> io::Result<OwnedFd> {
    let mut delays = (0..16).map(|attempt| Duration::from_millis(1 << attempt));
    loop {
        match rustix::fs::open(
            PORT,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            Ok(terminal) => return Ok(terminal),
            Err(errno) => thread::sleep(delays.next().ok_or(errno)?),
        }
    }
}
