//! `cokern logs`.

use std::io::{self, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::thread;

use cokern_log::{LogReader, Printable};
use cokern_supervisor::Name;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::error::{Error, Result, failed};
use crate::guest::Guest;

#[derive(clap::Args)]
pub struct Options {
    /// Go on printing until the guest has ended
    #[arg(short, long)]
    follow: bool,
    name: Name,
}

pub fn logs(options: &Options) -> Result<u8> {
    let guest = Guest::find(&options.name)?;
    let log = LogReader::open(guest.registry.folder(&options.name).log())
        .map_err(failed("open the guest's log"))?;
    let end = options.follow.then(|| end_of(guest)).transpose();
    print_log(log, end.map_err(failed("follow the guest's log"))?).map(|()| 0)
}

/// Becomes readable once it has ended.
fn end_of(guest: Guest) -> io::Result<OwnedFd> {
    let (reader, writer) = io::pipe()?;
    thread::Builder::new().spawn(move || {
        let _ = guest.await_end(guest.connection().as_ref());
        drop(writer);
    })?;
    Ok(reader.into())
}

/// With an `end`, it goes on until that is readable.
pub fn print_log(mut log: LogReader, mut end: Option<OwnedFd>) -> Result<()> {
    // A guest must not drive the terminal. A pipe gets its bytes as they are.
    let stdout = io::stdout().lock();
    let mut output: Box<dyn Write> = if stdout.is_terminal() {
        Box::new(Printable::new(stdout))
    } else {
        Box::new(stdout)
    };

    loop {
        log.copy_to(&mut output)
            .and_then(|_| output.flush())
            .map_err(Error::Output)?;
        let Some(awaited) = &end else {
            return Ok(());
        };
        let mut polled = [
            PollFd::new(awaited, PollFlags::IN),
            PollFd::new(&log, PollFlags::IN),
        ];
        retry_on_intr(|| poll(&mut polled, None)).map_err(failed("follow the guest's log"))?;
        if !polled[0].revents().is_empty() {
            end = None;
        }
    }
}
