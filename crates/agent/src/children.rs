//! Every process that ends in the machine is reaped here, be it the agent's child or an orphan.

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, process, ptr, thread};

use rustix::io::Errno;
use rustix::process::{Pid, RawPid, WaitOptions, WaitStatus, wait};

/// Where each child's status goes. Spawning, signalling and reaping all hold this lock, so no
/// status is missed and no signal reaches a reused id.
static AWAITED: Mutex<BTreeMap<RawPid, PipeWriter>> = Mutex::new(BTreeMap::new());
static REAPED: Condvar = Condvar::new();

fn awaited() -> MutexGuard<'static, BTreeMap<RawPid, PipeWriter>> {
    AWAITED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Blocks exactly `signals` in this thread and those that it starts. Safe between fork and exec.
pub fn set_blocked_signals(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set, and each call gets a valid pointer to it.
    unsafe {
        let mut set = mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, ptr::null_mut());
        set
    }
}

/// Call this before any other thread starts.
pub fn start_reaper() -> io::Result<()> {
    let set = set_blocked_signals(&[libc::SIGCHLD]);
    thread::Builder::new().spawn(move || {
        loop {
            // SAFETY: `set` is initialised, and the details of the signal may be declined.
            unsafe { libc::sigwaitinfo(&set, ptr::null_mut()) };
            reap(&mut awaited());
            REAPED.notify_all();
        }
    })?;
    Ok(())
}

/// Returns whether any child remains.
fn reap(awaited: &mut BTreeMap<RawPid, PipeWriter>) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                if let Some(mut pipe) = awaited.remove(&pid.as_raw_pid()) {
                    // Nobody reads it if the session is over.
                    let _ = pipe.write_all(&[shell_status(status)]);
                }
            }
            result => return !matches!(result, Err(Errno::CHILD)),
        }
    }
}

fn shell_status(status: WaitStatus) -> u8 {
    let number = status
        .terminating_signal()
        .map(|signal| 128 + signal)
        .or(status.exit_status());
    number
        .and_then(|number| number.try_into().ok())
        .unwrap_or(u8::MAX)
}

/// Kills every other process of the machine and waits, for at most `patience`, until they are gone.
pub fn kill_all(patience: Duration) {
    let awaited = awaited();
    // SAFETY: kill touches no memory.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    drop(REAPED.wait_timeout_while(awaited, patience, reap));
}

/// The leader of its own process group. Polls readable once it has ended.
#[derive(Debug)]
pub struct Child {
    pid: RawPid,
    status: PipeReader,
}

impl Child {
    pub fn spawn(mut command: process::Command) -> io::Result<Self> {
        let (status, writer) = io::pipe()?;
        let mut awaited = awaited();
        let pid = Pid::from_child(&command.spawn()?).as_raw_pid();
        awaited.insert(pid, writer);
        Ok(Self { pid, status })
    }

    /// Waits for its end, and gives the status as a shell would. Call it once.
    pub fn wait(&self) -> io::Result<u8> {
        let mut status = [0];
        (&self.status).read_exact(&mut status)?;
        Ok(status[0])
    }

    /// Returns whether it was still there.
    pub fn signal(&self, signal: i32) -> bool {
        self.send(self.pid, signal)
    }

    pub fn signal_group(&self, signal: i32) -> bool {
        self.send(-self.pid, signal)
    }

    fn send(&self, target: RawPid, signal: i32) -> bool {
        let awaited = awaited();
        // SAFETY: kill touches no memory.
        awaited.contains_key(&self.pid) && unsafe { libc::kill(target, signal) } == 0
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.status.as_fd()
    }
}

/// The test harness has threads that do not block SIGCHLD, so there the signal cannot be awaited.
#[cfg(test)]
pub fn start_test_reaper() {
    thread::spawn(|| {
        loop {
            reap(&mut awaited());
            thread::sleep(Duration::from_millis(2));
        }
    });
}
