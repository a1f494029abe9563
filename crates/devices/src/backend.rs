//! A back end that is a process of its own. It gets the guest's RAM, never the partition.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

use vmm_sys_util::signal::create_sigset;

use crate::DeviceError;

/// A longer line of a back end's is split.
const LONGEST_LINE: usize = 1024;

/// How to start a vhost-user back end, which takes its listening socket as `--fd N`.
pub struct Program {
    pub path: PathBuf,
    pub arguments: Vec<OsString>,
    /// Exists for a moment, in a folder that only root can enter.
    pub socket: PathBuf,
    /// Each is passed as an option with its number.
    pub descriptors: Vec<(&'static str, OwnedFd)>,
    pub stdin: Option<OwnedFd>,
}

/// Killed when dropped, or when this process dies.
pub struct Process {
    child: Child,
    stderr: ChildStderr,
    unfinished_line: Vec<u8>,
    last_line: String,
}

impl Program {
    pub fn spawn(&self) -> Result<(Process, UnixStream), DeviceError> {
        let listener = UnixListener::bind(&self.socket)?;
        let connection = UnixStream::connect(&self.socket);
        fs::remove_file(&self.socket)?;

        let passed: Vec<(&str, RawFd)> = [("--fd", listener.as_raw_fd())]
            .into_iter()
            .chain(
                self.descriptors
                    .iter()
                    .map(|(option, fd)| (*option, fd.as_raw_fd())),
            )
            .collect();
        let mut command = Command::new(&self.path);
        for (option, number) in &passed {
            command.arg(option).arg(number.to_string());
        }
        let stdin = self.stdin.as_ref().map(OwnedFd::try_clone).transpose()?;
        command
            .args(&self.arguments)
            .env_clear()
            .stdin(stdin.map_or_else(Stdio::null, Stdio::from))
            .stdout(Stdio::null())
            .stderr(Stdio::piped());

        let parent = getpid();
        let sigterm = create_sigset(&[libc::SIGTERM]).map_err(io::Error::from)?;
        let prepare = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            // At shutdown every process gets SIGTERM, and the guest needs its devices to stop.
            // SAFETY: `sigterm` is initialized, and the old mask is not asked for.
            unsafe { libc::sigprocmask(libc::SIG_BLOCK, &sigterm, std::ptr::null_mut()) };
            for &(_, number) in &passed {
                // SAFETY: `listener` and `self` keep it open until the spawn has returned.
                fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };

        let mut child = command
            .spawn()
            .map_err(|cause| DeviceError::Spawn(self.path.clone(), cause))?;
        let stderr = child.stderr.take().expect("it was piped");
        let process = Process {
            child,
            stderr,
            unfinished_line: Vec::new(),
            last_line: String::new(),
        };
        Ok((process, connection?))
    }
}

impl Process {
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
                self.last_line =
                    String::from_utf8_lossy(&self.unfinished_line).replace(char::is_control, " ");
                self.unfinished_line.clear();
                lines.push(self.last_line.clone());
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
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
