//! `cokern exec`.

use std::ffi::OsString;

use cokern_protocol::client;
use cokern_supervisor::{Name, Reply, Request};

use crate::error::{Error, Result};
use crate::guest::Guest;
use crate::session::SessionOptions;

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
    let guest = Guest::find_running_linux(&name, "run a command in")?;
    let connection = guest.connection().ok_or_else(|| guest.not_running())?;
    connection.send(&Request::Session, None);
    let stream = match connection.receive() {
        Some((Reply::Session, Some(stream))) => stream,
        Some((Reply::Refused(why), _)) => return Err(Error::Refused(name, why)),
        Some((Reply::Ended(ending), _)) => return Err(Error::NotRunning(name, ending)),
        Some((Reply::Restarting(ending), _)) => return Err(Error::Restarting(name, ending)),
        _ => return Err(guest.not_running()),
    };

    match client::attach(stream, &options.session.into_command(options.command)) {
        Err(lost @ client::Error::ConnectionLost) => Err(guest
            .explain_break(&connection)
            .map_or(lost.into(), |ending| Error::Ended(name, ending))),
        outcome => Ok(outcome?),
    }
}
