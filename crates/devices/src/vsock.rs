//! virtio-vsock, on the host kernel's vhost-vsock.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use vhost::VhostBackend;
use vhost::vhost_kern::vsock::Vsock as Backend;
use vhost::vsock::VhostVsock;
use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::eventfd::EventFd;

use crate::device::{Description, Device, DeviceError, Queue, RING_FEATURES};
use crate::{GuestRam, eventfd, vhost_worker};

/// The lower ones are reserved.
const FIRST_CID: u32 = 3;
const PID_LIMIT: u32 = 1 << 22;
/// So that a CID fits a signed integer.
const GENERATIONS: u32 = 256;
const SEQPACKET: u64 = 1 << 1;
/// Receive and transmit. The third queue carries only news of a migration.
const DATA_QUEUES: usize = 2;

pub struct Vsock {
    backend: Backend<Arc<GuestMemoryMmap>>,
    cid: u32,
    ring_error: EventFd,
}

impl Vsock {
    /// The search for a free CID starts from our process id and the guest's `restarts`, so that
    /// none is reused soon: when a guest ends, vhost resets the host's connections to it only if its
    /// CID is still free.
    pub fn new(ram: &GuestRam, restarts: u32) -> Result<Self, DeviceError> {
        let backend = Backend::new(Arc::clone(&ram.memory))?;
        vhost_worker::start(&backend)?;
        let mut cid = FIRST_CID + std::process::id() + restarts % GENERATIONS * PID_LIMIT;
        loop {
            match backend.set_guest_cid(cid.into()) {
                Err(vhost::Error::IoctlError(error))
                    if error.kind() == io::ErrorKind::AddrInUse =>
                {
                    cid += 1
                }
                result => break result?,
            }
        }
        Ok(Self {
            backend,
            cid,
            ring_error: eventfd::new()?,
        })
    }

    pub fn cid(&self) -> u32 {
        self.cid
    }
}

impl Device for Vsock {
    fn describe(&mut self) -> Result<Description, DeviceError> {
        Ok(Description {
            name: "vsock",
            virtio_id: VIRTIO_ID_VSOCK,
            queue_count: 3,
            queue_size: 256,
            features: self.backend.get_features()? & (RING_FEATURES | SEQPACKET),
            config: u64::from(self.cid).to_le_bytes().into(),
        })
    }

    fn start(
        &mut self,
        ram: &GuestRam,
        features: u64,
        queues: &[Queue<'_>],
    ) -> Result<(), DeviceError> {
        self.backend.set_features(features)?;
        self.backend.set_mem_table(&[ram.vhost_region()?])?;
        for queue in queues.iter().filter(|queue| queue.index < DATA_QUEUES) {
            self.backend.set_vring_err(queue.index, &self.ring_error)?;
            queue.hand_to(&self.backend, 0)?;
        }
        Ok(self.backend.start()?)
    }

    fn reset(&mut self) -> Result<(), DeviceError> {
        Ok(self.backend.stop()?)
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        Some(eventfd::borrow(&self.ring_error))
    }

    fn check(&mut self) -> Result<Vec<String>, DeviceError> {
        Err(DeviceError::BadRing)
    }
}
