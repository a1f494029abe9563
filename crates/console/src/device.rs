//! A virtio console with one port.

use crate::{
    chain::{Chain, Direction, MAX_QUEUE_SIZE, RingError},
    clients::Clients,
    error::Error,
    newline::LogNewlines,
};
use cokern_log::LogFile;
use std::{
    io::{self, Write},
    sync::mpsc::Sender,
};
use vhost::vhost_user::{VhostUserProtocolFeatures, VhostUserVirtioFeatures};
use vhost_user_backend::{VhostUserBackendMut, VringMutex, VringT};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;

const RECEIVE_QUEUE: u16 = 0;
const TRANSMIT_QUEUE: u16 = 1;
const QUEUES: usize = 2;

/// A client's socket has changed. The library keeps the number after the queues' for itself.
pub const CLIENT_EVENT: u64 = QUEUES as u64 + 1;

pub type Memory = GuestMemoryAtomic<GuestMemoryMmap>;

/// Whichever thread first sends on this ends the program.
pub type Outcome = Sender<Result<(), Error>>;

pub struct Console {
    pub clients: Clients,
    memory: Memory,
    log: LogFile,
    newlines: LogNewlines,
    outcome: Outcome,
}

impl Console {
    pub fn new(memory: Memory, log: LogFile, outcome: Outcome) -> Self {
        Self {
            clients: Clients::default(),
            memory,
            log,
            newlines: LogNewlines::default(),
            outcome,
        }
    }

    /// Passes on what is still held back.
    pub fn finish(&mut self) {
        let rest = self.newlines.finish();
        self.append_to_log(rest);
        self.clients.tend();
    }

    fn append_to_log(&mut self, bytes: &[u8]) {
        // A full /run must not stop the guest.
        let _ = self.log.write_all(bytes);
    }

    /// Uses the queue's buffers until `step` has nothing to do, and tells the guest.
    fn serve(
        &mut self,
        vring: &VringMutex,
        step: fn(&mut Self, &mut Queue, &GuestMemoryMmap) -> Result<bool, RingError>,
    ) -> Result<(), Error> {
        let mut vring = vring.get_mut();
        if !vring.is_enabled() || !vring.get_queue().ready() {
            return Ok(());
        }
        let memory = self.memory.memory();
        let mut used = 0;
        // Any buffer beyond one queue's worth was added meanwhile, and comes with its own kick.
        while used < MAX_QUEUE_SIZE && step(self, vring.get_queue_mut(), &memory)? {
            used += 1;
        }
        if used > 0 {
            vring
                .signal_used_queue()
                .map_err(|error| Error::System("signal the guest", error))?;
        }
        Ok(())
    }

    fn transmit(&mut self, queue: &mut Queue, memory: &GuestMemoryMmap) -> Result<bool, RingError> {
        let Some(chain) = Chain::pop(queue, memory, Direction::FromGuest)? else {
            return Ok(false);
        };
        let bytes = chain.read(memory)?;
        // Log first: once its buffer is back the guest may die, and its log be shown.
        let text = self.newlines.convert(&bytes);
        self.append_to_log(&text);
        queue.add_used(memory, chain.head, 0)?;
        self.clients.send(&bytes);
        Ok(true)
    }

    fn receive(&mut self, queue: &mut Queue, memory: &GuestMemoryMmap) -> Result<bool, RingError> {
        let Some(chain) = Chain::pop(queue, memory, Direction::ToGuest)? else {
            return Ok(false);
        };
        let mut bytes = vec![0; chain.length];
        let Some(length) = self.clients.receive(&mut bytes) else {
            queue.go_to_previous_position();
            return Ok(false);
        };
        queue.add_used(memory, chain.head, chain.write(memory, &bytes[..length])?)?;
        Ok(true)
    }
}

impl VhostUserBackendMut for Console {
    type Bitmap = ();
    type Vring = VringMutex;

    fn num_queues(&self) -> usize {
        QUEUES
    }

    fn max_queue_size(&self) -> usize {
        MAX_QUEUE_SIZE
    }

    fn features(&self) -> u64 {
        1 << VIRTIO_F_VERSION_1 | VhostUserVirtioFeatures::PROTOCOL_FEATURES.bits()
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::MQ | VhostUserProtocolFeatures::REPLY_ACK
    }

    /// The feature is not offered.
    fn set_event_idx(&mut self, _enabled: bool) {}

    fn update_memory(&mut self, memory: Memory) -> io::Result<()> {
        self.memory = memory;
        Ok(())
    }

    fn handle_event(
        &mut self,
        event: u16,
        _: EventSet,
        vrings: &[VringMutex],
        _: usize,
    ) -> io::Result<()> {
        let served = if event == TRANSMIT_QUEUE {
            self.serve(&vrings[usize::from(TRANSMIT_QUEUE)], Self::transmit)
        } else {
            let served = self.serve(&vrings[usize::from(RECEIVE_QUEUE)], Self::receive);
            self.clients.tend();
            served
        };
        // The library ends its worker on an error but tells nobody.
        served.map_err(|error| {
            let _ = self.outcome.send(Err(error));
            io::ErrorKind::InvalidData.into()
        })
    }
}
