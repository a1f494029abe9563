//! A virtiofsd that serves one directory to the lab.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use rustix::process::{getegid, geteuid};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::helper::Helper;

pub struct Share<'a> {
    pub tag: &'static str,
    pub directory: &'a Path,
    pub read_only: bool,
}

impl Share<'_> {
    /// Returns the server, and QEMU's socket to it.
    pub fn serve(
        &self,
        virtiofsd: &Path,
        on_end: impl FnOnce(String) + Send + 'static,
    ) -> io::Result<(Helper, OwnedFd)> {
        let (listener, client) = connected_listener()?;
        let mut command = Command::new(virtiofsd);
        command
            .arg(format!("--fd={}", listener.as_raw_fd()))
            .arg("--shared-dir")
            .arg(self.directory)
            .args([
                "--sandbox=none",
                "--cache=always",
                "--no-announce-submounts",
                "--log-level=error",
            ])
            .args(self.read_only.then_some("--readonly"));
        if !geteuid().is_root() {
            // The user's files are root's inside, and whatever is made inside is the user's.
            for (kind, id) in [("uid", geteuid().as_raw()), ("gid", getegid().as_raw())] {
                command.arg(format!(
                    "--translate-{kind}=squash-guest:0:{id}:{}",
                    u32::MAX
                ));
                command.arg(format!("--translate-{kind}=host:{id}:0:1"));
            }
        }
        Ok((
            Helper::start(command, vec![listener.into()], on_end)?,
            client.into(),
        ))
    }
}

/// virtiofsd takes a listening socket and accepts once. The address is abstract, so no file is left
/// behind; the queue holds one connection, so if ours gets in, it is the one accepted.
fn connected_listener() -> io::Result<(Socket, Socket)> {
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    listener.bind(&SockAddr::unix("")?)?;
    listener.listen(0)?;
    let client = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    client.set_nonblocking(true)?;
    client.connect(&listener.local_addr()?)?;
    client.set_nonblocking(false)?;
    Ok((listener, client))
}
