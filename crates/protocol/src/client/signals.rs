//! Turns this process's signals into bytes on a pipe, for a while.
//!
//! A signalfd would need every thread of the process to block them, and the usual libraries
//! cannot give a signal its default action back.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::{io, mem, ptr};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, c_int};
use rustix::pipe::{PipeFlags, pipe_with};

const CAUGHT: [c_int; 8] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH,
];

/// Never closed, since a handler may still be running on another thread.
static PIPE: OnceLock<(OwnedFd, OwnedFd)> = OnceLock::new();

/// Restores the earlier actions when dropped.
pub struct Signals {
    queue: &'static OwnedFd,
    earlier: Vec<(c_int, libc::sigaction)>,
}

extern "C" fn enqueue(signal: c_int) {
    if let (Some((_, writer)), Ok(number)) = (PIPE.get(), u8::try_from(signal)) {
        // rustix makes the system call itself, so errno is untouched.
        let _ = rustix::io::write(writer, &[number]);
    }
}

fn replace_action(signal: c_int, action: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: all zeros is a valid sigaction. The pointers are valid or null, and a new action is
    // either `enqueue`, which is async-signal-safe, or one that the process had before.
    unsafe {
        let mut earlier = mem::zeroed();
        match libc::sigaction(
            signal,
            action.map_or(ptr::null(), ptr::from_ref),
            &mut earlier,
        ) {
            0 => Ok(earlier),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let mut signals = Self {
            queue: &PIPE.get_or_init(|| pipe).0,
            earlier: Vec::new(),
        };
        for signal in CAUGHT {
            let earlier = replace_action(signal, None)?;
            let under_nohup = signal == SIGHUP && earlier.sa_sigaction == libc::SIG_IGN;
            if !under_nohup {
                let action = libc::sigaction {
                    sa_sigaction: enqueue as extern "C" fn(c_int) as usize,
                    sa_flags: libc::SA_RESTART,
                    ..earlier
                };
                replace_action(signal, Some(&action))?;
                signals.earlier.push((signal, earlier));
            }
        }
        Ok(signals)
    }

    /// Gives each signal's number as one byte.
    pub fn queue(&self) -> &'static OwnedFd {
        self.queue
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.earlier {
            // The kernel has accepted this very action before.
            let _ = replace_action(*signal, Some(action));
        }
    }
}
