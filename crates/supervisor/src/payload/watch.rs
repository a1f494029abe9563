//! The supervisor's loop for a payload. Once that runs there is no timer, so it never wakes idly.

use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use cokern_devices::{GuestState, eventfd};
use cokern_host::Fault;

use super::launch::Payload;
use crate::clients::OWNER;
use crate::deadline::Deadline;
use crate::post::{Caller, Demand, Post};
use crate::readiness::await_readable;
use crate::{Counters, Ending, Reply, Request};

/// Whatever goes wrong in serving a payload ends it, with the error as its reason.
type Step = Result<Option<Ending>, Box<dyn std::error::Error>>;

/// In the order in which they are served.
#[derive(Clone, Copy)]
enum Source {
    Doorbell,
    Log,
    Caller(Caller),
}

pub struct Watch<'a, 'post> {
    post: &'a mut Post<'post>,
    payload: &'a mut Payload,
    has_rung: bool,
    has_booted: bool,
    deadline: Deadline,
}

impl<'a, 'post> Watch<'a, 'post> {
    pub fn new(post: &'a mut Post<'post>, payload: &'a mut Payload) -> Self {
        Self {
            post,
            payload,
            has_rung: false,
            has_booted: false,
            deadline: Deadline::default(),
        }
    }

    pub fn run(mut self, boot_timeout: Duration) -> Ending {
        self.deadline = Deadline::for_boot(boot_timeout);
        loop {
            match self.turn() {
                Ok(None) => {}
                Ok(Some(ending)) => return ending,
                Err(error) => return Ending::crashed(error),
            }
        }
    }

    fn turn(&mut self) -> Step {
        let mut sources = vec![
            (Source::Doorbell, self.payload.transport.doorbell()),
            (Source::Log, eventfd::borrow(&self.payload.log.doorbell)),
        ];
        sources.extend((self.post.callers()).map(|(caller, fd)| (Source::Caller(caller), fd)));

        for source in await_readable(&sources, self.deadline.due())? {
            if let Some(ending) = self.handle(source)? {
                return Ok(Some(ending));
            }
        }
        Ok(self.deadline.take_if_passed(Instant::now()))
    }

    fn handle(&mut self, source: Source) -> Step {
        match source {
            Source::Doorbell => return self.on_doorbell(),
            Source::Log => self.payload.log.copy_from(&mut self.payload.report)?,
            Source::Caller(caller) => return self.on_caller(caller),
        }
        Ok(None)
    }

    fn on_doorbell(&mut self) -> Step {
        // First, so that its log is its output even if it has gone wrong by the time that we look.
        if !std::mem::replace(&mut self.has_rung, true) {
            let log = File::open(self.post.folder().log())?;
            (self.post.clients.get(OWNER))
                .inspect(|owner| owner.send(&Reply::Ready, Some(log.as_fd())));
            self.post.ready_since = Some(Instant::now());
        }
        let state = self.payload.transport.serve()?;
        if let Some(fault) = self.payload.partition.fault()? {
            self.post.record.told_to_end |= matches!(fault, Fault::HostDown);
            return Err(fault.into());
        }
        // A quick payload has ended by the time that we look.
        if state != GuestState::Booting && !self.has_booted {
            self.has_booted = true;
            self.deadline.cancel();
            self.payload.partition.booted()?;
        }
        let report = &self.payload.report;
        Ok(match state {
            GuestState::Booting | GuestState::Running => None,
            GuestState::Panicked => Some(Ending::crashed(report.cause_of_crash())),
            GuestState::PoweredOff | GuestState::Rebooted => {
                let status = report.status()?;
                Some(match self.post.record.told_to_end {
                    true => Ending::exited("stopped", status),
                    false => Ending::exited(format_args!("it exited with status {status}"), status),
                })
            }
        })
    }

    fn on_caller(&mut self, caller: Caller) -> Step {
        let (id, reply) = match self.post.hear(caller)? {
            None => return Ok(None),
            Some(Demand::Stop(grace)) => return self.stop(grace),
            Some(Demand::End(ending)) => return Ok(Some(ending)),
            Some(Demand::Other(id, Request::Counters { .. }, _)) => {
                let exits = self.payload.partition.guard_exits();
                (id, Reply::Counters(Counters::of_exits(exits)))
            }
            Some(Demand::Other(id, ..)) => (id, Reply::Refused("it is a payload".into())),
        };
        self.post.clients.tell(id, &reply);
        Ok(None)
    }

    fn stop(&mut self, grace: Duration) -> Step {
        if !self.has_booted {
            return Ok(Some(Ending::killed("stopped while it booted")));
        }
        self.payload.stop_line.write(1)?;
        self.deadline.kill_after(grace);
        Ok(None)
    }
}
