//! What clients ask of a guest.

use std::os::fd::OwnedFd;
use std::time::Duration;

use cokern_protocol::control::HostMessage;

use super::{Cause, POWER_OFF_TIME, Phase, Watch, end};
use crate::clients::{ClientId, OWNER};
use crate::{Counters, Ending, Reading, Reply, Request, SHUTDOWN_TIME};

impl Watch<'_, '_> {
    pub(super) fn answer(
        &mut self,
        id: ClientId,
        request: Request,
        descriptor: Option<OwnedFd>,
    ) -> Result<(), Cause> {
        match request {
            Request::Finish if id == OWNER => self.power_off(),
            Request::Session => match self.post.clients.get(id) {
                Some(link) if self.phase == Phase::Ready => self.guest.agent.open_session(link),
                _ => self.post.awaiting_sessions.push(id),
            },
            Request::Counters { anew } => {
                let counters = self.counters(anew)?;
                self.post.clients.tell(id, &Reply::Counters(counters));
            }
            Request::Dump => (self.guest.remains).offer(self.post.clients.get(id).as_deref()),
            Request::Link(end) => {
                if let (Some(share), Some(from)) = (descriptor, self.post.clients.take(id)) {
                    self.peers.accept(self.guest, &share, end, from);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn counters(&mut self, anew: bool) -> Result<Counters, Cause> {
        let mut counters = Counters::of_exits(self.guest.remains.partition.guard_exits());
        if self.phase != Phase::Kernel {
            if anew {
                self.guest.transport.ask_for_usage()?;
            }
            counters.reading =
                (self.guest.transport.usage()).map_or(Reading::Awaited, Reading::Given);
        }
        Ok(counters)
    }

    pub(super) fn stop(&mut self, grace: Duration) -> Result<(), Cause> {
        if self.phase != Phase::Ready {
            return end(Ending::killed("stopped while it booted"));
        }
        self.disks_need_closing =
            self.spec.needs_time_to_stop() && !self.spec.system.has_own_init();
        self.guest.agent.send(HostMessage::Terminate);
        self.deadline.kill_after(grace);
        Ok(())
    }

    pub(super) fn power_off(&mut self) {
        self.guest.agent.send(HostMessage::PowerOff);
        let (time, reason) = match self.spec.system.has_own_init() {
            true => (SHUTDOWN_TIME, "it did not finish shutting down"),
            false => (POWER_OFF_TIME, "the connection to its command was lost"),
        };
        self.deadline.end_after(time, Ending::crashed(reason));
    }
}
