//! What follows a run of a guest: a pause and another run, the keeping of its RAM, or nothing.

use std::io::Write;
use std::time::{Duration, Instant};

use cokern_log::LogFile;

use crate::clients::OWNER;
use crate::error::{LaunchError, failed};
use crate::launch::Remains;
use crate::post::{Caller, Demand, Post};
use crate::readiness::await_readable;
use crate::restart::BackOff;
use crate::{Basics, Counters, Ending, Reply, Request};

/// Decides, as each run ends, whether it was the last.
pub struct Sequel<'a> {
    basics: &'a Basics,
    back_off: BackOff,
    /// A guest that has never come up fails its `cokern run` instead.
    has_been_ready: bool,
}

impl<'a> Sequel<'a> {
    pub fn new(basics: &'a Basics) -> Self {
        Self {
            basics,
            back_off: BackOff::default(),
            has_been_ready: false,
        }
    }

    /// Tells everyone. Returns the pause before the next run, if there is one.
    pub fn conclude(
        &mut self,
        ending: Ending,
        post: &mut Post<'_>,
    ) -> Result<Option<Duration>, LaunchError> {
        let uptime = post.ready_since.take().map(|since| since.elapsed());
        self.has_been_ready |= uptime.is_some();
        let pause = (self.back_off).after(self.basics.restart, &ending, uptime.unwrap_or_default());
        let Some(pause) = pause.filter(|_| self.has_been_ready && !post.record.told_to_end) else {
            post.publish_end(ending, self.basics.detach)?;
            return Ok(None);
        };

        if let Ok(mut log) = LogFile::open(post.folder().log()) {
            let (reason, seconds) = (&ending.reason, pause.as_secs());
            let _ = writeln!(log, "cokern: {reason}; restarting in {seconds} s");
        }
        post.record.await_restart(ending.clone());
        post.save()?;
        post.awaiting_sessions.clear();
        post.clients.tell_all_but(OWNER, &Reply::Restarting(ending));
        Ok(Some(pause))
    }

    /// Returns whether the guest is still wanted afterwards.
    pub fn pause(&self, time: Duration, post: &mut Post<'_>) -> Result<bool, LaunchError> {
        let due = Instant::now() + time;
        while Instant::now() < due && !post.record.told_to_end {
            serve_without_guest(post, Some(due), None)?;
        }
        if post.record.told_to_end {
            let last = post.record.last_ending.clone();
            post.publish_end(last.expect("it has ended before"), self.basics.detach)?;
        }
        Ok(!post.record.told_to_end)
    }
}

/// `--keep-crashed`: holds the RAM for `cokern dump`, until the guest is removed.
pub fn keep(remains: &Remains, ending: Ending, post: &mut Post<'_>) -> Result<(), LaunchError> {
    post.publish_end(
        Ending {
            kept: true,
            ..ending
        },
        true,
    )?;
    while !serve_without_guest(post, None, Some(remains))? {
        // A `cokern stop` may have come just too late, and SIGTERM must still be heard.
        post.record.told_to_end = false;
        post.clients.announce(&post.record, &post.folder());
    }
    Ok(())
}

/// Returns whether the supervisor has been killed, by request or by SIGTERM.
fn serve_without_guest(
    post: &mut Post<'_>,
    due: Option<Instant>,
    remains: Option<&Remains>,
) -> Result<bool, LaunchError> {
    let callers: Vec<_> = post.callers().collect();
    for caller in await_readable(&callers, due).map_err(failed("wait for commands"))? {
        let (id, request) = match (post.hear(caller)?, caller) {
            (Some(Demand::Other(id, request, _)), _) => (id, request),
            (Some(Demand::End(_)), _) | (_, Caller::Termination) => return Ok(true),
            _ => continue,
        };
        match (request, remains) {
            (Request::Dump, Some(remains)) => remains.offer(post.clients.get(id).as_deref()),
            (Request::Session, None) => post.awaiting_sessions.push(id),
            (Request::Counters { .. }, _) => {
                let counters = Counters::of_exits(post.record.guard_exits.clone());
                post.clients.tell(id, &Reply::Counters(counters));
            }
            // Its supervisor takes the hang-up for this guest's end.
            (Request::Link(_), _) => drop(post.clients.take(id)),
            (Request::Dump, None) => {
                (post.clients).tell(id, &Reply::Refused("it is waiting to restart".into()));
            }
            _ => {}
        }
    }
    Ok(false)
}
