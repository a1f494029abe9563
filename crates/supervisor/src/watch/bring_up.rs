//! From an agent that answers to a guest that is ready: its links, its disks, then its command.

use std::time::Instant;

use cokern_protocol::control::HostMessage;

use super::{Cause, Phase, Watch, end};
use crate::clients::OWNER;
use crate::peers::Failure;
use crate::{Ending, FAILED, Reply};

impl Watch<'_, '_> {
    /// Only one that this guest asked for is a reason to end it.
    pub(super) fn on_failed_links(
        &mut self,
        failures: impl IntoIterator<Item = Failure>,
    ) -> Result<(), Cause> {
        for Failure { peer, why } in failures {
            let message = format!("cannot link to {peer}: {why}");
            let is_first_run = self.post.record.restarts == 0;
            if self.spec.links.contains(&peer) && (is_first_run || self.spec.is_served_by(&peer)) {
                return end(Ending::exited(&message, FAILED));
            }
            self.guest.log.note(&message);
            self.post.clients.tell(OWNER, &Reply::Warning(message));
        }
        Ok(())
    }

    pub(super) fn follow_links(&mut self, now: Instant) -> Result<(), Cause> {
        let names = self.peers.names();
        if names != self.post.record.attachments.links {
            self.post.record.attachments.links = names;
            self.post.save()?;
        }
        // The agent may be waiting for a disk's first bytes, and would not hear of this.
        let links = &self.post.record.attachments.links;
        let mut servers = self.spec.served_disks.iter().map(|disk| &disk.server);
        if self.phase == Phase::Disks
            && let Some(lost) = servers.find(|name| !links.iter().any(|it| it == name.as_str()))
        {
            return end(Ending::exited(
                format_args!("cannot use the disks of {lost}: it is not running any more"),
                FAILED,
            ));
        }
        if !matches!(self.phase, Phase::Links(due) if due <= now || !self.peers.is_waiting()) {
            return Ok(());
        }
        let failures = self.peers.stop_waiting();
        self.on_failed_links(failures)?;
        if self.spec.served_disks.is_empty() {
            return self.start_command();
        }
        self.phase = Phase::Disks;
        self.guest.agent.send(HostMessage::AttachDisks);
        Ok(())
    }

    pub(super) fn start_command(&mut self) -> Result<(), Cause> {
        match &self.spec.command {
            Some(command) if self.spec.detach => {
                self.phase = Phase::Command;
                self.command
                    .record_from(self.guest.agent.run_detached(command.clone())?);
            }
            _ => self.on_ready(),
        }
        Ok(())
    }

    pub(super) fn on_ready(&mut self) {
        self.phase = Phase::Ready;
        self.deadline.cancel();
        self.post.clients.tell(OWNER, &Reply::Ready);
        self.post.ready_since = Some(Instant::now());
        let waiting = self.post.awaiting_sessions.drain(..);
        for link in waiting.filter_map(|id| self.post.clients.get(id)) {
            self.guest.agent.open_session(link);
        }
    }
}
