//! Joins devices to doorbell lines, and serves the mailbox.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use cokern_abi::{
    COKERN_LINE_CONTROL, COKERN_LINE_FIRST_QUEUE, COKERN_MAX_DEVICES, COKERN_MAX_LINES,
    cokern_usage,
};
use cokern_host::{Partition, PartitionError};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;
use vmm_sys_util::eventfd::EventFd;

use crate::control::{ControlArea, Garbage, GuestState};
use crate::device::{Description, Device, DeviceError, Queue};
use crate::negotiation::{Action, Negotiation, Violation};
use crate::{GuestRam, eventfd};

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("garbage in the control page: {0}")]
    Garbage(#[from] Garbage),
    #[error("garbage in the control page: for the {0} device, {1}")]
    Violation(&'static str, #[source] Violation),
    #[error("the {0} device is broken: {1}")]
    Device(&'static str, #[source] DeviceError),
    #[error("cannot set up a device: {0}")]
    SetUp(#[from] DeviceError),
    #[error(
        "a guest can have {COKERN_MAX_DEVICES} devices and {COKERN_MAX_LINES} doorbell lines; ask for fewer"
    )]
    TooMany,
    #[error("cannot use an eventfd: {0}")]
    Eventfd(#[from] io::Error),
    #[error(transparent)]
    Partition(#[from] PartitionError),
}

/// Both directions of a doorbell line.
struct Line {
    kick: EventFd,
    call: EventFd,
}

impl Line {
    fn bind(partition: &Partition, number: u32) -> Result<Self, TransportError> {
        let line = Self {
            kick: eventfd::new()?,
            call: eventfd::new()?,
        };
        partition.bind_kick(number, &line.kick)?;
        partition.bind_call(number, &line.call)?;
        Ok(line)
    }
}

struct Slot {
    device: Box<dyn Device>,
    description: Description,
    negotiation: Negotiation,
    lines: Vec<Line>,
}

impl Slot {
    fn act(&mut self, action: Action, ram: &GuestRam) -> Result<(), DeviceError> {
        match action {
            Action::Nothing => Ok(()),
            Action::Reset => self.device.reset(),
            Action::Start => {
                let queue = |(&index, &ring)| {
                    let index = usize::from(index);
                    let Line { kick, call } = &self.lines[index];
                    Queue {
                        index,
                        ring,
                        kick,
                        call,
                    }
                };
                let queues: Vec<_> = self.negotiation.rings.iter().map(queue).collect();
                self.device.start(ram, self.negotiation.features, &queues)
            }
        }
    }
}

/// Dropping it ends every back end.
pub struct Transport {
    ram: GuestRam,
    area: ControlArea,
    control_line: Line,
    slots: Vec<Slot>,
    next_line: u32,
}

impl Transport {
    /// Fills in the control area at `address`, before the guest starts.
    pub fn new(
        partition: &Partition,
        ram: GuestRam,
        address: u64,
        devices: Vec<Box<dyn Device>>,
    ) -> Result<Self, TransportError> {
        let mut area = ControlArea::new(ram.clone(), address);
        let mut slots = Vec::new();
        let mut next_line = COKERN_LINE_FIRST_QUEUE;
        for mut device in devices {
            let description = device.describe()?;
            let numbers = next_line..next_line + u32::from(description.queue_count);
            if slots.len() == COKERN_MAX_DEVICES as usize || numbers.end > COKERN_MAX_LINES {
                return Err(TransportError::TooMany);
            }
            area.add_device(&description, numbers.start);
            next_line = numbers.end;
            let lines = numbers
                .map(|number| Line::bind(partition, number))
                .collect::<Result<_, _>>()?;
            slots.push(Slot {
                device,
                description,
                negotiation: Negotiation::default(),
                lines,
            });
        }
        let control_line = Line::bind(partition, COKERN_LINE_CONTROL)?;
        Ok(Self {
            ram,
            area,
            control_line,
            slots,
            next_line,
        })
    }

    pub fn free_lines(&self) -> Range<u32> {
        self.next_line..COKERN_MAX_LINES
    }

    /// Readable when the guest, or cokern.ko, wants [`Self::serve`].
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        eventfd::borrow(&self.control_line.kick)
    }

    /// Answers the mailbox, and returns the guest's state. After an error, stop the guest.
    pub fn serve(&mut self) -> Result<GuestState, TransportError> {
        // Before the area is read, so that a later ring is not lost. It may have been empty.
        let _ = self.control_line.kick.read();
        let state = self.area.state()?;
        if let Some(request) = self.area.request()? {
            let slot = &mut self.slots[request.device as usize];
            let name = slot.description.name;
            let action = slot
                .negotiation
                .apply(&request, &slot.description, &self.ram.extents)
                .map_err(|violation| TransportError::Violation(name, violation))?;
            slot.act(action, &self.ram)
                .map_err(|cause| TransportError::Device(name, cause))?;
            self.area.answer();
            self.control_line.call.write(1)?;
        }
        Ok(state)
    }

    /// Only once the guest has reported that it runs, and so has a doorbell.
    pub fn ask_for_usage(&mut self) -> io::Result<()> {
        self.area.ask_for_usage();
        self.control_line.call.write(1)
    }

    /// `None` until the guest has answered, which it does without a ring.
    pub fn usage(&self) -> Option<cokern_usage> {
        self.area.usage()
    }

    /// Once the guest is stopped. Fails if one of its writes may not have reached the image.
    pub fn close_disks(&mut self) -> Result<(), TransportError> {
        let close = |slot: &mut Slot| {
            (slot.device.reset())
                .map_err(|cause| TransportError::Device(slot.description.name, cause))
        };
        (self.slots.iter_mut())
            .filter(|slot| slot.description.virtio_id == VIRTIO_ID_BLOCK)
            .try_for_each(close)
    }

    /// Each device's index, with what becomes readable when it wants [`Self::check`].
    pub fn alarms(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        (self.slots.iter().enumerate())
            .filter_map(|(index, slot)| Some((index, slot.device.alarm()?)))
    }

    /// Returns lines for the log. After an error, stop the guest.
    pub fn check(&mut self, index: usize) -> Result<Vec<String>, TransportError> {
        let slot = &mut self.slots[index];
        slot.device
            .check()
            .map_err(|cause| TransportError::Device(slot.description.name, cause))
    }
}
