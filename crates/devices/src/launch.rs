//! How a vhost-user back end is started, already connected.

use std::ffi::OsString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use crate::DeviceError;
use crate::backend::Process;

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

/// Whatever can start a vhost-user back end, again after each reset.
pub trait Launch {
    fn spawn(&self) -> Result<(Process, UnixStream), DeviceError>;
}

/// A listening socket with one connection waiting, and that connection. `path` exists for a moment.
pub fn connected_listener(path: &Path) -> io::Result<(UnixListener, UnixStream)> {
    let listener = UnixListener::bind(path)?;
    let connection = UnixStream::connect(path);
    fs::remove_file(path)?;
    Ok((listener, connection?))
}

impl Launch for Program {
    fn spawn(&self) -> Result<(Process, UnixStream), DeviceError> {
        let (listener, connection) = connected_listener(&self.socket)?;
        let descriptors = (self.descriptors.iter()).map(|(option, fd)| (*option, fd.as_raw_fd()));
        let mut command = Command::new(&self.path);
        let mut inherited = Vec::new();
        for (option, number) in [("--fd", listener.as_raw_fd())]
            .into_iter()
            .chain(descriptors)
        {
            command.arg(option).arg(number.to_string());
            inherited.push(number);
        }
        let stdin = self.stdin.as_ref().map(OwnedFd::try_clone).transpose()?;
        command
            .args(&self.arguments)
            .stdin(stdin.map_or_else(Stdio::null, Stdio::from));
        Ok((Process::spawn(command, inherited)?, connection))
    }
}
