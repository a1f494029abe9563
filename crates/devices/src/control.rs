//! The control area. The guest can write all of it, so each value is read once and checked.

use std::mem::offset_of;
use std::sync::atomic::Ordering;

use cokern_abi as abi;
use cokern_abi::{cokern_control, cokern_device, cokern_request};
use vm_memory::{Bytes, GuestAddress};

use crate::GuestRam;
use crate::device::Description;

const IN_RAM: &str = "the loader puts the control area in lent RAM";

#[derive(Debug, thiserror::Error)]
pub enum Garbage {
    #[error("its header is overwritten")]
    Header,
    #[error("state {0:#x} does not exist")]
    State(u32),
    #[error("request {asked:#x} cannot follow request {answered:#x}")]
    Sequence { asked: u32, answered: u32 },
    #[error("device {0:#x} does not exist")]
    Device(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestState {
    Booting,
    Running,
    PoweredOff,
    Rebooted,
    Panicked,
}

pub struct ControlArea {
    ram: GuestRam,
    address: u64,
    device_count: u32,
    answered: u32,
}

impl ControlArea {
    /// The memory at `address` is zeroed, and the guest has not started.
    pub fn new(ram: GuestRam, address: u64) -> Self {
        let area = Self {
            ram,
            address,
            device_count: 0,
            answered: 0,
        };
        area.store(offset_of!(cokern_control, magic), abi::COKERN_CONTROL_MAGIC);
        area.store(
            offset_of!(cokern_control, version),
            abi::COKERN_CONTROL_VERSION,
        );
        area
    }

    fn at(&self, offset: usize) -> GuestAddress {
        GuestAddress(self.address + offset as u64)
    }

    fn load(&self, offset: usize) -> u32 {
        self.ram
            .memory
            .load(self.at(offset), Ordering::Acquire)
            .expect(IN_RAM)
    }

    fn store(&self, offset: usize, value: u32) {
        self.ram
            .memory
            .store(value, self.at(offset), Ordering::Release)
            .expect(IN_RAM);
    }

    /// The caller keeps to `COKERN_MAX_DEVICES`.
    pub fn add_device(&mut self, description: &Description, first_line: u32) {
        let mut device = cokern_device {
            type_: description.virtio_id,
            first_line,
            queue_count: description.queue_count,
            queue_size: description.queue_size,
            features: description.features,
            ..Default::default()
        };
        device.config[..description.config.len()].copy_from_slice(&description.config);
        let offset =
            offset_of!(cokern_control, devices) + self.device_count as usize * size_of_val(&device);
        self.ram
            .memory
            .write_obj(device, self.at(offset))
            .expect(IN_RAM);
        self.device_count += 1;
        self.store(offset_of!(cokern_control, device_count), self.device_count);
    }

    pub fn state(&self) -> Result<GuestState, Garbage> {
        let header = [
            (offset_of!(cokern_control, magic), abi::COKERN_CONTROL_MAGIC),
            (
                offset_of!(cokern_control, version),
                abi::COKERN_CONTROL_VERSION,
            ),
            (offset_of!(cokern_control, device_count), self.device_count),
        ];
        if header
            .into_iter()
            .any(|(offset, ours)| self.load(offset) != ours)
        {
            return Err(Garbage::Header);
        }
        match self.load(offset_of!(cokern_control, state)) {
            abi::COKERN_STATE_BOOTING => Ok(GuestState::Booting),
            abi::COKERN_STATE_RUNNING => Ok(GuestState::Running),
            abi::COKERN_STATE_POWERED_OFF => Ok(GuestState::PoweredOff),
            abi::COKERN_STATE_REBOOTED => Ok(GuestState::Rebooted),
            abi::COKERN_STATE_PANICKED => Ok(GuestState::Panicked),
            other => Err(Garbage::State(other)),
        }
    }

    /// A copy of the request that awaits [`Self::answer`], if any. Its device exists.
    pub fn request(&self) -> Result<Option<cokern_request>, Garbage> {
        let asked = self.load(offset_of!(cokern_control, mailbox.asked));
        match asked.wrapping_sub(self.answered) {
            0 => return Ok(None),
            1 => {}
            _ => {
                return Err(Garbage::Sequence {
                    asked,
                    answered: self.answered,
                });
            }
        }
        let place = self.at(offset_of!(cokern_control, mailbox.request));
        let request: cokern_request = self.ram.memory.read_obj(place).expect(IN_RAM);
        if request.device >= self.device_count {
            return Err(Garbage::Device(request.device));
        }
        Ok(Some(request))
    }

    pub fn answer(&mut self) {
        self.answered = self.answered.wrapping_add(1);
        self.store(offset_of!(cokern_control, mailbox.answered), self.answered);
    }
}
