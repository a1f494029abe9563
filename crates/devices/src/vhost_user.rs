//! A device whose back end is a process that speaks vhost-user.
//!
//! Once the guest has had its say, nothing here waits for the back end, which a broken ring may
//! have wedged: no message asks for a reply, and a reset ends the process.

use std::os::fd::{AsFd, BorrowedFd};

use vhost::VhostBackend;
use vhost::vhost_user::Frontend;

use crate::GuestRam;
use crate::backend::Process;
use crate::device::{Description, Device, DeviceError, Queue};
use crate::launch::Launch;

struct Backend {
    process: Process,
    frontend: Frontend,
    /// Known once it has been greeted.
    features: Option<u64>,
}

impl Backend {
    fn features(&mut self) -> Result<u64, DeviceError> {
        if let Some(features) = self.features {
            return Ok(features);
        }
        let greeting = self
            .frontend
            .set_owner()
            .and_then(|()| self.frontend.get_features());
        let features = greeting.map_err(|_| self.process.post_mortem())?;
        Ok(*self.features.insert(features))
    }
}

pub struct VhostUser {
    /// `None` from a reset until the next start. It ends before what `program` holds for it.
    backend: Option<Backend>,
    program: Box<dyn Launch>,
    description: Description,
    /// What the back end prints where it cannot parse a ring but carries on.
    bad_ring_message: Option<&'static str>,
}

impl VhostUser {
    /// Returns at once, so that the process starts up while the guest is being loaded.
    pub fn spawn(
        program: impl Launch + 'static,
        description: Description,
        bad_ring_message: Option<&'static str>,
    ) -> Result<Self, DeviceError> {
        let mut device = Self {
            program: Box::new(program),
            description,
            bad_ring_message,
            backend: None,
        };
        device.backend()?;
        Ok(device)
    }

    fn backend(&mut self) -> Result<&mut Backend, DeviceError> {
        let backend = match self.backend.take() {
            Some(backend) => backend,
            None => {
                let (process, socket) = self.program.spawn()?;
                let frontend = Frontend::from_stream(socket, self.description.queue_count.into());
                Backend {
                    process,
                    frontend,
                    features: None,
                }
            }
        };
        Ok(self.backend.insert(backend))
    }
}

impl Device for VhostUser {
    fn describe(&mut self) -> Result<Description, DeviceError> {
        self.description.features &= self.backend()?.features()?;
        Ok(self.description.clone())
    }

    /// Without the protocol-features bit, each ring runs as soon as it has its kick.
    fn start(
        &mut self,
        ram: &GuestRam,
        features: u64,
        queues: &[Queue<'_>],
    ) -> Result<(), DeviceError> {
        let backend = self.backend()?;
        let features = features & backend.features()?;
        let region = ram.vhost_region()?;
        let to_our_mapping = region.userspace_addr.wrapping_sub(region.guest_phys_addr);
        backend.frontend.set_features(features)?;
        backend.frontend.set_mem_table(&[region])?;
        for queue in queues {
            queue.hand_to(&backend.frontend, to_our_mapping)?;
        }
        Ok(())
    }

    fn reset(&mut self) -> Result<(), DeviceError> {
        (self.backend.take()).map_or(Ok(()), |mut backend| backend.process.end())
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        self.backend.as_ref().map(|backend| backend.process.as_fd())
    }

    fn check(&mut self) -> Result<Vec<String>, DeviceError> {
        let Some(backend) = &mut self.backend else {
            return Ok(Vec::new());
        };
        let lines = backend.process.read_lines()?;
        match self.bad_ring_message {
            Some(message) if lines.iter().any(|line| line.contains(message)) => {
                Err(DeviceError::BadRing)
            }
            _ => Ok(lines),
        }
    }
}
