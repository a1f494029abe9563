//! `cokern exec`.

use std::ffi::OsString;
use std::time::Duration;

use cokern_protocol::client;
use cokern_supervisor::{Name, Reply, Request};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::error::{Error, Result};
use crate::guest::Guest;
use crate::session::SessionOptions;

/// A guest that takes a session down with it is reported within this time.
const NEWS_DELAY: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    session: SessionOptions,
    name: Name,
    /// What to run
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn exec(options: Options) -> Result<u8> {
    let name = options.name;
    let guest = Guest::find_running(&name)?;
    let Some(link) = guest.link() else {
        return Err(Error::NotRunning(name, guest.await_end(None)));
    };
    link.send(&Request::Session, None);
    let stream = match link.receive() {
        Some((Reply::Session, Some(stream))) => stream,
        Some((Reply::Refused(why), _)) => return Err(Error::Refused(name, why)),
        Some((Reply::Ended(ending), _)) => return Err(Error::NotRunning(name, ending)),
        _ => return Err(Error::NotRunning(name, guest.await_end(None))),
    };

    match client::attach(stream, &options.session.into_command(options.command)) {
        Err(lost @ client::Error::ConnectionLost) => {
            let _ = set_socket_timeout(&link, Timeout::Recv, Some(NEWS_DELAY));
            Err(match link.receive() {
                Some((Reply::Ended(ending), _)) => Error::Ended(name, ending),
                None if guest.record.supervisor.is_doomed() => {
                    Error::Ended(name, guest.await_end(None))
                }
                _ => lost.into(),
            })
        }
        outcome => Ok(outcome?),
    }
}
