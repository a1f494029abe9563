//! The supervisor's one loop, from the guest's first instruction until it has to end.
//!
//! Once the guest is up there is no timer, so an idle supervisor never wakes.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use cokern_devices::GuestState;
use cokern_host::Fault;
use cokern_net::Network;
use cokern_protocol::control::{AgentMessage, HostMessage};
use rustix::io::Errno;

use crate::deadline::Deadline;
use crate::launch::Guest;
use crate::main_command::MainCommand;
use crate::peers::Peers;
use crate::post::{Caller, Demand, Post};
use crate::readiness::await_readable;
use crate::{Ending, FAILED, SHUTDOWN_TIME, Spec};

mod bring_up;
mod requests;

/// How long a guest whose command is over gets to power off.
const POWER_OFF_TIME: Duration = Duration::from_secs(30);
/// How long an agent has to answer, once the time to stop is up.
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// Why the loop ends.
pub enum Cause {
    /// The log has the reason, and is complete only once the guest is stopped.
    Panic,
    Other(Ending),
}

/// Whatever goes wrong in serving a guest ends it, with the error as its reason.
impl<E: std::error::Error> From<E> for Cause {
    fn from(error: E) -> Self {
        Self::Other(Ending::crashed(error))
    }
}

fn end<T>(ending: Ending) -> Result<T, Cause> {
    Err(Cause::Other(ending))
}

/// In the order in which they are served: the guest's own news explains the others'.
#[derive(Clone, Copy)]
enum Source {
    Agent,
    Doorbell,
    Log,
    Device(usize),
    Output,
    Peer(u32),
    Caller(Caller),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Until cokern_guest.ko has loaded.
    Kernel,
    /// Until the agent is ready.
    Agent,
    /// Until the links that it makes are up, or this time.
    Links(Instant),
    /// Until other guests' disks are attached.
    Disks,
    /// Until a detached command has started.
    Command,
    Ready,
}

pub struct Watch<'a, 'post> {
    spec: &'a Spec,
    post: &'a mut Post<'post>,
    guest: &'a mut Guest,
    phase: Phase,
    deadline: Deadline,
    peers: Peers,
    command: MainCommand,
    /// When the time to stop is up, the agent gets a last chance to write them out.
    disks_need_closing: bool,
    is_powering_off: bool,
}

impl<'a, 'post> Watch<'a, 'post> {
    pub fn new(spec: &'a Spec, post: &'a mut Post<'post>, guest: &'a mut Guest) -> Self {
        Self {
            spec,
            post,
            guest,
            phase: Phase::Kernel,
            deadline: Deadline::for_boot(spec.boot_timeout),
            peers: Peers::default(),
            command: MainCommand::default(),
            disks_need_closing: false,
            is_powering_off: false,
        }
    }

    pub fn run(mut self) -> Cause {
        let Err(cause) = self.serve();
        cause
    }

    fn serve(&mut self) -> Result<Infallible, Cause> {
        loop {
            for source in self.wait()? {
                self.handle(source)?;
            }
            let now = Instant::now();
            self.follow_links(now)?;
            if self.guest.log.next_look().is_some_and(|due| due <= now) && self.guest.log.look() {
                return Err(Cause::Panic);
            }
            if let Some(ending) = self.deadline.take_if_passed(now) {
                if std::mem::take(&mut self.disks_need_closing) {
                    self.guest.agent.send(HostMessage::PowerOff);
                    self.deadline.end_after(ANSWER_TIME, ending);
                    continue;
                }
                // A command's success must not hide writes that never reached their disk.
                let harmless = !(self.spec.needs_time_to_stop() && self.phase == Phase::Ready);
                let its_own = self
                    .command
                    .ending(self.post.record.told_to_end)
                    .filter(|_| harmless);
                return end(its_own.unwrap_or(ending));
            }
        }
    }

    fn wait(&self) -> Result<Vec<Source>, Errno> {
        let guest = &*self.guest;
        let mut sources = Vec::new();
        sources.extend(guest.agent.socket().map(|socket| (Source::Agent, socket)));
        sources.extend([
            (Source::Doorbell, guest.transport.doorbell()),
            (Source::Log, guest.log.doorbell()),
        ]);
        sources.extend(
            guest
                .transport
                .alarms()
                .map(|(index, alarm)| (Source::Device(index), alarm)),
        );
        sources.extend(self.command.output().map(|pipe| (Source::Output, pipe)));
        sources.extend((self.peers.connections()).map(|(cid, fd)| (Source::Peer(cid), fd)));
        sources.extend((self.post.callers()).map(|(caller, fd)| (Source::Caller(caller), fd)));

        let links_due = match self.phase {
            Phase::Links(due) => Some(due),
            _ => None,
        };
        let due = guest
            .log
            .next_look()
            .into_iter()
            .chain(self.deadline.due())
            .chain(links_due)
            .min();
        await_readable(&sources, due)
    }

    fn handle(&mut self, source: Source) -> Result<(), Cause> {
        match source {
            Source::Agent => self.on_agent()?,
            Source::Doorbell => self.on_doorbell()?,
            Source::Log => self.guest.log.answer_doorbell(),
            Source::Device(index) => {
                for line in self.guest.transport.check(index)? {
                    self.guest.log.note(&line);
                }
            }
            Source::Output => {
                if self.command.copy_output(&mut self.guest.log)? {
                    self.power_off();
                }
            }
            Source::Peer(cid) => {
                let failure = self.peers.news(self.guest, cid);
                self.on_failed_links(failure)?;
            }
            Source::Caller(caller) => match self.post.hear(caller)? {
                Some(Demand::Stop(grace)) => self.stop(grace)?,
                Some(Demand::End(ending)) => return end(ending),
                Some(Demand::Other(id, request, descriptor)) => {
                    self.answer(id, request, descriptor)?
                }
                None => {}
            },
        }
        Ok(())
    }

    /// The guest has powered off or rebooted. Under its command's feet, that is a failure.
    fn as_it_went_down(&self, how: &str) -> Ending {
        self.command
            .ending(self.post.record.told_to_end)
            .unwrap_or_else(
                || match (self.post.record.told_to_end, &self.spec.command) {
                    (true, _) => Ending::exited("stopped", 0),
                    (false, None) => Ending::exited(how, 0),
                    (false, Some(_)) => Ending::exited(how, FAILED),
                },
            )
    }

    fn on_doorbell(&mut self) -> Result<(), Cause> {
        let state = self.guest.transport.serve()?;
        if let Some(fault) = self.guest.remains.partition.fault()? {
            self.post.record.told_to_end |= matches!(fault, Fault::HostDown);
            return Err(fault.into());
        }
        if let Some(bus) = &mut self.guest.pci {
            bus.serve()?;
        }
        match state {
            GuestState::Running if self.phase == Phase::Kernel => {
                self.phase = Phase::Agent;
                self.guest.remains.partition.booted()?;
                self.guest.log.stop_polling();
                match self.guest.log.unpacking_failure.take() {
                    Some(line) => end(Ending::crashed(format_args!(
                        "{line}; mend the --initrd, or raise --memory"
                    ))),
                    None => Ok(()),
                }
            }
            GuestState::Booting | GuestState::Running => Ok(()),
            GuestState::PoweredOff => end(self.as_it_went_down("powered off")),
            GuestState::Rebooted => end(Ending {
                rebooted: true,
                ..self.as_it_went_down("rebooted")
            }),
            GuestState::Panicked => Err(Cause::Panic),
        }
    }

    fn on_agent(&mut self) -> Result<(), Cause> {
        match (self.guest.agent.read()?, self.phase) {
            (Some(AgentMessage::Ready), Phase::Agent) => {
                self.phase = Phase::Links(Instant::now() + self.spec.boot_timeout / 4);
                let failures =
                    self.peers
                        .come_up(self.guest, self.post.registry, &mut self.post.record)?;
                self.on_failed_links(failures)?;
            }
            (Some(AgentMessage::LinkUp(cid)), _) => self.peers.link_is_up(self.guest, cid),
            (Some(AgentMessage::Routing(cid)), _) => self.peers.our_end_is_up(cid),
            (Some(AgentMessage::NotRouting(cid)), _) => {
                let failure = self.peers.cannot_route(self.guest, cid);
                self.on_failed_links(failure)?;
            }
            (Some(AgentMessage::DisksAttached), Phase::Disks) => self.start_command()?,
            (Some(AgentMessage::MainStarted), phase) => {
                self.command.started = true;
                if phase == Phase::Command {
                    self.on_ready();
                }
            }
            (Some(AgentMessage::MainExited(status)), _) => self.command.status = Some(status),
            // Only once, or a guest could put its end off for ever.
            (Some(AgentMessage::PoweringOff), _)
                if self.spec.needs_time_to_stop() && !self.is_powering_off =>
            {
                self.is_powering_off = true;
                self.deadline.cancel();
                self.disks_need_closing = false;
                self.deadline.end_after(
                    SHUTDOWN_TIME,
                    Ending::crashed("it did not finish shutting down"),
                );
            }
            (Some(AgentMessage::Leased(address)), _) => {
                let finds_its_own = self.guest.network.as_ref().map(Network::address) == Some(None);
                let address = (!address.is_unspecified()).then_some(address);
                if finds_its_own && address != self.post.record.address {
                    self.post.record.address = address;
                    self.post.save()?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
