//! Signals as a descriptor, for a loop that polls.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Instant;

use libc::c_int;
use vmm_sys_util::signal::create_sigset;

use crate::readiness::await_readable;

/// Holds some signals back until dropped, and is readable while one of them is pending.
pub struct HeldSignals {
    descriptor: OwnedFd,
    earlier_mask: libc::sigset_t,
}

impl HeldSignals {
    /// Threads that start later inherit this, and none may exist yet. One that is ignored, as
    /// under nohup, is left so.
    pub fn hold(signals: &[c_int]) -> io::Result<Self> {
        let signals: Vec<_> = signals
            .iter()
            .copied()
            .filter(|&signal| !is_ignored(signal))
            .collect();
        let set = create_sigset(&signals)?;
        // SAFETY: `set` is initialized, and the descriptor is owned as soon as it is made.
        let descriptor = unsafe {
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                number => OwnedFd::from_raw_fd(number),
            }
        };
        let mut earlier_mask = set;
        // SAFETY: both sets are initialized.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set, &raw mut earlier_mask) };
        Ok(Self {
            descriptor,
            earlier_mask,
        })
    }

    pub fn is_pending(&self) -> bool {
        await_readable(&[((), self.as_fd())], Some(Instant::now())).is_ok_and(|it| !it.is_empty())
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

impl AsFd for HeldSignals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for HeldSignals {
    /// A pending signal takes its course now, unless an outer one of these holds it too.
    fn drop(&mut self) {
        // SAFETY: the set is initialized, and the old mask is not asked for.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier_mask, std::ptr::null_mut())
        };
    }
}
