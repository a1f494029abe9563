//! A back end that is a process of its own. It gets the guest's RAM, never the partition.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, getppid, kill_process, pidfd_open,
    set_parent_process_death_signal,
};
use vmm_sys_util::signal::create_sigset;

use crate::DeviceError;

/// A longer line of a back end's is split.
const LONGEST_LINE: usize = 1024;
/// How long a back end gets to save its state, and to die.
const TIME_TO_SAVE: Duration = Duration::from_secs(300);
const TIME_TO_DIE: Duration = Duration::from_secs(20);

/// Ended when dropped, and killed when this process dies.
pub struct Process {
    child: Child,
    stderr: ChildStderr,
    unfinished_line: Vec<u8>,
    last_line: String,
    farewell: Option<Farewell>,
    is_stuck: bool,
}

/// How to end a back end that has something to save.
pub struct Farewell {
    pub signal: Signal,
    /// What it prints if it cannot.
    pub complaint: &'static str,
}

/// Makes `command` inherit `descriptors`, which must be open when it is spawned, and no
/// environment. It dies with this process.
pub fn bequeath(command: &mut Command, descriptors: Vec<RawFd>) -> io::Result<()> {
    let parent = getpid();
    // At shutdown every process gets SIGTERM, and the guest needs its devices to stop. A write
    // beyond RLIMIT_FSIZE is to fail as any other does.
    let blocked = create_sigset(&[libc::SIGTERM, libc::SIGXFSZ])?;
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // SAFETY: `blocked` is initialized, the old mask is not asked for, and no handler is set.
        unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
            // A shell starts its background commands with it ignored.
            libc::signal(libc::SIGINT, libc::SIG_DFL);
        }
        for &number in &descriptors {
            // SAFETY: it changes only a flag, and accepts any number.
            if unsafe { libc::fcntl(number, libc::F_SETFD, 0) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls, and allocates nothing.
    unsafe { command.env_clear().pre_exec(prepare) };
    Ok(())
}

impl Process {
    /// `inherited` are as for [`bequeath`].
    pub fn spawn(mut command: Command, inherited: Vec<RawFd>) -> Result<Self, DeviceError> {
        bequeath(&mut command, inherited)?;
        let mut child = (command.stdout(Stdio::null()).stderr(Stdio::piped()))
            .spawn()
            .map_err(|cause| DeviceError::Spawn(command.get_program().into(), cause))?;
        Ok(Self {
            stderr: child.stderr.take().expect("it was piped"),
            child,
            unfinished_line: Vec::new(),
            last_line: String::new(),
            farewell: None,
            is_stuck: false,
        })
    }

    pub fn set_farewell(&mut self, farewell: Farewell) {
        self.farewell = Some(farewell);
    }

    /// Returns whether it has ended in time.
    fn signal_and_wait(&mut self, signal: Signal, patience: Duration) -> io::Result<bool> {
        if self.child.try_wait()?.is_none() {
            let pid = Pid::from_child(&self.child);
            kill_process(pid, signal)?;
            let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
            let patience = Timespec::try_from(patience).ok();
            let mut polled = [PollFd::new(&pidfd, PollFlags::IN)];
            retry_on_intr(|| poll(&mut polled, patience.as_ref()))?;
        }
        Ok(self.child.try_wait()?.is_some())
    }

    fn take_leave(&mut self, Farewell { signal, complaint }: Farewell) -> Result<(), DeviceError> {
        let unsaved = |why: &str| Err(DeviceError::Unsaved(why.into()));
        if !self.signal_and_wait(signal, TIME_TO_SAVE)? {
            return unsaved("it took too long");
        }
        while let Ok(lines) = self.read_lines() {
            if let Some(line) = lines.iter().find(|line| line.contains(complaint)) {
                return unsaved(line);
            }
        }
        match self.child.wait()? {
            status if status.success() => Ok(()),
            status => unsaved(&format!("it ended with {status}")),
        }
    }

    /// Fails if it has not saved its state, or cannot die because a disk does not answer.
    pub fn end(&mut self) -> Result<(), DeviceError> {
        let saved = (self.farewell.take()).map_or(Ok(()), |farewell| self.take_leave(farewell));
        self.is_stuck = self.is_stuck || !self.signal_and_wait(Signal::KILL, TIME_TO_DIE)?;
        match self.is_stuck {
            true => Err(DeviceError::Stuck),
            false => saved,
        }
    }

    /// Reads its stderr once, and returns the lines that this completes. Fails if it has ended.
    pub fn read_lines(&mut self) -> Result<Vec<String>, DeviceError> {
        let mut chunk = [0; LONGEST_LINE];
        let count = self.stderr.read(&mut chunk)?;
        if count == 0 {
            let status = self.child.wait()?;
            let last_words = if self.last_line.is_empty() {
                String::new()
            } else {
                format!(", after saying: {}", self.last_line)
            };
            return Err(DeviceError::Backend(format!(
                "it ended with {status}{last_words}"
            )));
        }

        let mut lines = Vec::new();
        for &byte in &chunk[..count] {
            if byte != b'\n' {
                self.unfinished_line.push(byte);
            }
            if byte == b'\n' || self.unfinished_line.len() == LONGEST_LINE {
                // It may be quoting the guest.
                let line =
                    String::from_utf8_lossy(&self.unfinished_line).replace(char::is_control, " ");
                self.unfinished_line.clear();
                if !line.trim().is_empty() {
                    self.last_line.clone_from(&line);
                }
                lines.push(line);
            }
        }
        Ok(lines)
    }

    /// Ends it if need be, and tells what became of it.
    pub fn post_mortem(&mut self) -> DeviceError {
        let _ = self.child.kill();
        loop {
            if let Err(error) = self.read_lines() {
                return error;
            }
        }
    }
}

impl AsFd for Process {
    /// Readable when it has said something or has ended.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stderr.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_do_not_replace_its_last_words() {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r"printf 'no room\n\n \n' >&2; exit 3"]);
        let mut process = Process::spawn(command, Vec::new()).unwrap();
        let error = std::iter::repeat_with(|| process.read_lines()).find_map(Result::err);
        let report = error.unwrap().to_string();
        assert!(report.contains("3, after saying: no room"), "{report}");
    }
}
