//! A process that the lab runs, and that never outlives it.

use std::io::{self, BufRead, BufReader};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use crate::console::printable;

/// Killed when dropped, and when the thread that started it dies.
pub struct Helper(Child);

impl Helper {
    /// Passes `inherited` on under the same numbers. Once the process has ended, `on_end` gets the
    /// last lines that it printed.
    pub fn start(
        mut command: Command,
        inherited: Vec<OwnedFd>,
        on_end: impl FnOnce(String) + Send + 'static,
    ) -> io::Result<Self> {
        let (output, writer) = io::pipe()?;
        // In its own group, so that the terminal's signals reach only the command in the lab.
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0);
        let parent = getpid();
        let numbers: Vec<_> = inherited.iter().map(AsRawFd::as_raw_fd).collect();
        let tie_to_parent = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(Errno::SRCH.into());
            }
            for &number in &numbers {
                // SAFETY: `inherited` keeps it open until the spawn is over.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: `tie_to_parent` makes only system calls: it neither allocates nor locks.
        let helper = Self(unsafe { command.pre_exec(tie_to_parent) }.spawn()?);
        thread::Builder::new().spawn(move || {
            let mut last = Vec::new();
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                last.push(printable(&line));
                last.drain(..last.len().saturating_sub(3));
            }
            on_end(last.join("; "));
        })?;
        Ok(helper)
    }

    pub fn kill(&mut self) -> io::Result<std::process::ExitStatus> {
        self.0.kill()?;
        self.0.wait()
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Killing one's own child cannot fail.
        let _ = self.kill();
    }
}
