//! One lent function: its configuration space, and the way from its interrupts to its guest.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use cokern_abi::{cokern_lend_function, cokern_range};
use cokern_devices::eventfd;
use cokern_host::Partition;
use vfio_bindings::bindings::vfio::{VFIO_PCI_MSI_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX};
use vmm_sys_util::eventfd::EventFd;

use crate::Address;
use crate::capability::COMMAND_AND_STATUS;
use crate::error::{Problem, failed};
use crate::overlay::{IS_BUS_MASTER, Interrupts, Overlay, PIN_IS_OFF, Place};
use crate::sysfs::{Bar, Bars};
use crate::vfio::Device;

const PAGE: u64 = 4096;
const COMMAND: Place = Place {
    offset: COMMAND_AND_STATUS,
    size: 2,
};

pub struct Function {
    pub address: Address,
    device: Device,
    overlay: Overlay,
    /// One for each vector. VFIO's handler signals it, and cokern.ko then rings the guest.
    pub calls: Vec<EventFd>,
    /// As the host has set them up.
    interrupts: Interrupts,
    is_guarded: bool,
}

fn pages(range: Range<u64>) -> cokern_range {
    let start = range.start / PAGE * PAGE;
    let size = range.end.next_multiple_of(PAGE) - start;
    cokern_range { start, size }
}

impl Function {
    /// It takes as many of `lines`, from the first on, as it has vectors.
    pub fn attach(
        address: Address,
        device: Device,
        bars: Bars,
        partition: &Partition,
        lines: Range<u32>,
        is_guarded: bool,
    ) -> Result<Self, Problem> {
        let read = |offset| device.read(Place::register(offset));
        let overlay = Overlay::new(&read, &bars, lines.end - lines.start);
        let range = |bar: Bar| bar.start..bar.start + bar.size;
        partition.lend_function(cokern_lend_function {
            descriptor: device.file.as_raw_fd(),
            reserved: 0,
            bars: bars.map(|bar| bar.map(range).map(pages).unwrap_or_default()),
            table: overlay.table.clone().map(pages).unwrap_or_default(),
        })?;

        let bind = |line| {
            let call = eventfd::new().map_err(failed("make an eventfd"))?;
            partition.bind_call(line, &call)?;
            Ok(call)
        };
        let calls = lines.take(overlay.vectors as usize).map(bind);
        let function = Self {
            address,
            calls: calls.collect::<Result<_, Problem>>()?,
            device,
            overlay,
            interrupts: Interrupts::Off,
            is_guarded,
        };
        function.device.write(COMMAND, function.command());
        Ok(function)
    }

    fn command(&self) -> u32 {
        self.overlay.real_command() | self.device.read(COMMAND) & IS_BUS_MASTER
    }

    /// The pin may share a line with the host's devices, and the host turns it on whenever it turns
    /// MSI off. VFIO acts only on a change of this bit.
    fn turn_pin_off_again(&self) {
        let command = self.command();
        self.device.write(COMMAND, command & !PIN_IS_OFF);
        self.device.write(COMMAND, command);
    }

    pub fn read(&self, place: Place) -> u32 {
        self.overlay.read(place, || self.device.read(place))
    }

    pub fn write(&mut self, place: Place, value: u32) -> io::Result<()> {
        if let Some(real) = self.overlay.write(place, value) {
            self.device.write(place, real);
        }
        let wanted = self.overlay.interrupts();
        // Staying on keeps the pin off. A native guest masks the real table, which needs a new start.
        if wanted == self.interrupts || wanted == Interrupts::Off && self.is_guarded {
            return Ok(());
        }
        if let Some((kind, _)) = vectors(self.interrupts) {
            self.device.set_interrupts(kind, &[])?;
            self.turn_pin_off_again();
        }
        if let Some((kind, count)) = vectors(wanted) {
            (self.device).set_interrupts(kind, &self.calls[..count as usize])?;
        }
        self.interrupts = wanted;
        Ok(())
    }
}

/// VFIO's number for their kind, and how many there are.
fn vectors(interrupts: Interrupts) -> Option<(u32, u32)> {
    match interrupts {
        Interrupts::Off => None,
        Interrupts::Msi(count) => Some((VFIO_PCI_MSI_IRQ_INDEX, count)),
        Interrupts::MsiX(count) => Some((VFIO_PCI_MSIX_IRQ_INDEX, count)),
    }
}
