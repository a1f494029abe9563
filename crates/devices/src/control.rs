//! The control area. The guest can write all of it, so each value is read once and checked.

use std::mem::offset_of;

use cokern_abi as abi;
use cokern_abi::{cokern_control, cokern_device, cokern_request, cokern_usage};

use crate::device::Description;
use crate::{GuestRam, OutOfTurn, Window};

#[derive(Debug, thiserror::Error)]
pub enum Garbage {
    #[error("its header is overwritten")]
    Header,
    #[error("state {0:#x} does not exist")]
    State(u32),
    #[error(transparent)]
    Sequence(#[from] OutOfTurn),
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
    window: Window,
    device_count: u32,
    answered: u32,
    /// How often the guest has been asked for its usage.
    readings: u32,
}

impl ControlArea {
    /// The memory at `address` is zeroed, and the guest has not started.
    pub fn new(ram: GuestRam, address: u64) -> Self {
        let area = Self {
            window: Window::new(ram, address),
            device_count: 0,
            answered: 0,
            readings: 0,
        };
        area.window
            .store(offset_of!(cokern_control, magic), abi::COKERN_CONTROL_MAGIC);
        area.window.store(
            offset_of!(cokern_control, version),
            abi::COKERN_CONTROL_VERSION,
        );
        area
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
        self.window.write(offset, device);
        self.device_count += 1;
        self.window
            .store(offset_of!(cokern_control, device_count), self.device_count);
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
            .any(|(offset, ours)| self.window.load(offset) != ours)
        {
            return Err(Garbage::Header);
        }
        match self.window.load(offset_of!(cokern_control, state)) {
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
        let asked = offset_of!(cokern_control, mailbox.asked);
        if !self.window.is_asked(asked, self.answered)? {
            return Ok(None);
        }
        let place = offset_of!(cokern_control, mailbox.request);
        let request: cokern_request = self.window.read(place);
        if request.device >= self.device_count {
            return Err(Garbage::Device(request.device));
        }
        Ok(Some(request))
    }

    pub fn answer(&mut self) {
        self.answered = self.answered.wrapping_add(1);
        self.window
            .store(offset_of!(cokern_control, mailbox.answered), self.answered);
    }

    pub fn ask_for_usage(&mut self) {
        self.readings = self.readings.wrapping_add(1);
        self.window
            .store(offset_of!(cokern_control, meter.asked), self.readings);
    }

    /// The answer to the last [`Self::ask_for_usage`], once it is there. Its figures may be any.
    pub fn usage(&self) -> Option<cokern_usage> {
        let place = offset_of!(cokern_control, meter.usage);
        (self.window.load(offset_of!(cokern_control, meter.answered)) == self.readings)
            .then(|| self.window.read(place))
    }
}
