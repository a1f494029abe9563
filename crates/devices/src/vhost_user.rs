//! A device whose back end is a process that speaks vhost-user.
//!
//! Once the guest has had its say, nothing here waits for the back end, which a broken ring may
//! have wedged: no message asks for a reply, and a reset replaces the process.

use std::os::fd::{AsFd, BorrowedFd};

use vhost::VhostBackend;
use vhost::vhost_user::Frontend;

use crate::GuestRam;
use crate::backend::{Process, Program};
use crate::device::{Description, Device, DeviceError, Queue};

pub struct VhostUser {
    program: Program,
    description: Description,
    /// What the back end prints where it cannot parse a ring but carries on.
    bad_ring_message: Option<&'static str>,
    process: Process,
    frontend: Frontend,
}

impl VhostUser {
    /// Returns at once, so that the process starts up while the guest is being loaded.
    pub(crate) fn spawn(
        program: Program,
        description: Description,
        bad_ring_message: Option<&'static str>,
    ) -> Result<Self, DeviceError> {
        let (process, socket) = program.spawn()?;
        let frontend = Frontend::from_stream(socket, description.queue_count.into());
        Ok(Self {
            program,
            description,
            bad_ring_message,
            process,
            frontend,
        })
    }

    /// Returns the back end's features.
    fn greet(&mut self) -> Result<u64, DeviceError> {
        let features = self
            .frontend
            .set_owner()
            .and_then(|()| self.frontend.get_features());
        features.map_err(|_| self.process.post_mortem())
    }
}

impl Device for VhostUser {
    fn describe(&mut self) -> Result<Description, DeviceError> {
        self.description.features &= self.greet()?;
        Ok(self.description.clone())
    }

    /// Without the protocol-features bit, each ring runs as soon as it has its kick.
    fn start(
        &mut self,
        ram: &GuestRam,
        features: u64,
        queues: &[Queue<'_>],
    ) -> Result<(), DeviceError> {
        let region = ram.vhost_region()?;
        self.frontend.set_features(features)?;
        self.frontend.set_mem_table(&[region])?;
        let to_our_mapping = region.userspace_addr.wrapping_sub(region.guest_phys_addr);
        Ok(queues
            .iter()
            .try_for_each(|queue| queue.hand_to(&self.frontend, to_our_mapping))?)
    }

    fn reset(&mut self) -> Result<(), DeviceError> {
        let (process, socket) = self.program.spawn()?;
        self.process = process;
        self.frontend = Frontend::from_stream(socket, self.description.queue_count.into());
        self.greet().map(drop)
    }

    fn alarm(&self) -> BorrowedFd<'_> {
        self.process.as_fd()
    }

    fn check(&mut self) -> Result<Vec<String>, DeviceError> {
        let lines = self.process.read_lines()?;
        match self.bad_ring_message {
            Some(message) if lines.iter().any(|line| line.contains(message)) => {
                Err(DeviceError::BadRing)
            }
            _ => Ok(lines),
        }
    }
}
