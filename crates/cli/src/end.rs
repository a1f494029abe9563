//! `cokern stop`, `kill`, `wait` and `rm`.

use std::time::{Duration, Instant};

use cokern_progress::Step;
use cokern_supervisor::{Connection, FAILED, Name, Request, SHUTDOWN_TIME};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::Signal;

use crate::error::{Error, Result, print, report};
use crate::guest::{Guest, last_news};
use crate::values;

/// A supervisor that is this late is killed. Its guest stops all the same, but with no last log.
const SUPERVISOR_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Names {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Name>,
}

#[derive(clap::Args)]
pub struct StopOptions {
    /// How long a guest's command has after SIGTERM, before the guest is killed [default: 10, or 120 for an init]
    #[arg(short, long, visible_alias = "timeout", value_name = "SECONDS", allow_negative_numbers = true, value_parser = values::seconds)]
    pub time: Option<Duration>,
    #[command(flatten)]
    pub names: Names,
}

#[derive(clap::Args)]
pub struct RemoveOptions {
    /// Kill a guest that is running, and pass over one that does not exist
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    names: Names,
}

/// A guest that has been told to end.
pub struct Leaving {
    guest: Guest,
    /// `None` for one that is killed.
    grace: Option<Duration>,
    connection: Option<Connection>,
}

impl Leaving {
    pub fn stop(guest: Guest, grace: Option<Duration>) -> Self {
        let grace = grace.unwrap_or(guest.record.grace);
        Self::tell(guest, Some(grace))
    }

    pub fn kill(guest: Guest) -> Self {
        Self::tell(guest, None)
    }

    fn tell(guest: Guest, grace: Option<Duration>) -> Self {
        let request = grace.map_or(Request::Kill, Request::Stop);
        // It cannot obey while it is suspended.
        guest.record.supervisor.signal(Signal::CONT);
        let connection = guest
            .connection()
            .inspect(|connection| connection.send(&request, None));
        Self {
            guest,
            grace,
            connection,
        }
    }

    /// Only a kill frees RAM that is kept.
    pub fn see_out(self) -> Result<Guest> {
        let _step = Step::new(format!("stopping {}", self.guest.record.name));
        let supervisor = self.guest.record.supervisor;
        let for_disks = match self.guest.record.attachments.disks[..] {
            [] => Duration::ZERO,
            _ => SHUTDOWN_TIME,
        };
        let patience = self.grace.unwrap_or_default() + for_disks + SUPERVISOR_PATIENCE;
        let due = Instant::now() + patience;
        let told = self.connection.as_ref().and_then(|connection| {
            let _ = set_socket_timeout(connection, Timeout::Recv, Some(patience));
            last_news(connection)
        });
        let stays = self.grace.is_some() && told.as_ref().is_some_and(|ending| ending.kept);
        if !stays && !supervisor.wait(Some(due.saturating_duration_since(Instant::now()))) {
            supervisor.signal(Signal::KILL);
            supervisor.wait(None);
        }
        match told {
            Some(ending) if ending.stuck => Err(Error::Ended(self.guest.record.name, ending)),
            _ => Ok(self.guest),
        }
    }

    /// Returns once its supervisor is gone too.
    pub fn see_off(self) -> Result<Guest> {
        Self::kill(self.see_out()?).see_out()
    }

    pub fn remove(self) -> Result<Name> {
        let Guest { registry, record } = self.see_off()?;
        registry.remove(&record.name, record.supervisor)?;
        Ok(record.name)
    }
}

impl Names {
    /// Begins with every guest before it finishes with any, and carries on past a failure.
    pub fn for_each<T>(
        &self,
        begin: impl Fn(&Name) -> Result<T>,
        finish: impl Fn(T) -> Result<()>,
    ) -> Result<u8> {
        crate::guest::registry()?;
        let begun: Vec<_> = self.names.iter().map(begin).collect();
        let errors = begun
            .into_iter()
            .filter_map(|begun| begun.and_then(&finish).err());
        Ok(if errors.inspect(report).count() == 0 {
            0
        } else {
            FAILED
        })
    }
}

pub fn stop(options: &StopOptions) -> Result<u8> {
    options.names.for_each(
        |name| Ok(Leaving::stop(Guest::find(name)?, options.time)),
        |leaving| print(leaving.see_out()?.record.name),
    )
}

pub fn kill(names: &Names) -> Result<u8> {
    names.for_each(
        |name| Guest::find_running(name).map(Leaving::kill),
        |leaving| print(leaving.see_out()?.record.name),
    )
}

pub fn wait(names: &Names) -> Result<u8> {
    names.for_each(
        |name| Guest::find(name).map(|guest| (guest.connection(), guest)),
        |(connection, guest)| print(guest.await_end(connection.as_ref())?.exit_code),
    )
}

pub fn remove(options: &RemoveOptions) -> Result<u8> {
    let begin = |name: &Name| match Guest::find(name) {
        Ok(guest) if guest.record.ending.is_none() && !options.force => {
            Err(Error::StillRunning(name.clone()))
        }
        Ok(guest) => Ok(Some(Leaving::kill(guest))),
        Err(error) if options.force && error.is_unknown_guest() => Ok(None),
        Err(error) => Err(error),
    };
    let finish = |leaving: Option<Leaving>| leaving.map_or(Ok(()), |it| print(it.remove()?));
    options.names.for_each(begin, finish)
}
