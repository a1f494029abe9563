//! The vhost-user back end of a guest's virtio console.
//!
//! What the guest prints goes to its log and to the attached clients, and what they type goes to
//! the guest. Lines on stdin, which are the guest kernel's messages, go to the clients only.

mod chain;
mod clients;
mod device;
mod error;
mod hole;
mod newline;
mod serve;

use clap::Parser;
use cokern_log::LogFile;
use error::Error;
use std::{
    os::{
        fd::{FromRawFd, RawFd},
        unix::net::UnixListener,
    },
    path::PathBuf,
    process::ExitCode,
};

/// Serve a guest's virtio console. cokern starts this program itself.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// An inherited listening socket for the vhost-user front end
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(RawFd).range(3..))]
    fd: RawFd,
    /// An inherited listening socket for `cokern console`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(RawFd).range(3..))]
    clients: RawFd,
    /// The guest's log
    #[arg(long, value_name = "PATH")]
    log: PathBuf,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cokern-console: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { fd, clients, log }: Arguments) -> Result<(), Error> {
    let [front_end, clients] = inherit_listeners([fd, clients])?;
    let log = LogFile::open(&log).map_err(|source| Error::Log { path: log, source })?;
    hole::report_faults()?;
    serve::serve(front_end, clients, log)
}

/// Must be called once, before the program opens anything.
fn inherit_listeners(fds: [RawFd; 2]) -> Result<[UnixListener; 2], Error> {
    if fds[0] == fds[1] {
        return Err(Error::SameSocket);
    }
    for fd in fds {
        // SAFETY: F_GETFD changes nothing, and accepts any number.
        if unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0 {
            return Err(Error::NotInherited(fd));
        }
    }
    // SAFETY: they are open, distinct and not stdio, and nothing else here has opened a file.
    Ok(fds.map(|fd| unsafe { UnixListener::from_raw_fd(fd) }))
}
