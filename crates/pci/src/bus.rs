//! A guest's functions, from their opening to its end.

use std::ops::Range;

use cokern_abi::cokern_function;
use cokern_devices::GuestRam;
use cokern_host::Partition;
use vm_memory::{GuestAddress, GuestMemoryBackend};

use crate::error::{Problem, failed};
use crate::function::Function;
use crate::mailbox::Mailbox;
use crate::overlay::Place;
use crate::sysfs::Bars;
use crate::vfio::{self, Container, Device};
use crate::{Address, BusError, Error, Loan, sysfs};

/// Drivers want a vector or two for each CPU, and some for themselves. Each costs the host one too.
const VECTORS_FOR_EACH_CPU: usize = 2;
const OTHER_VECTORS: usize = 16;
/// Of about 200. The rest are for the host's own devices, and for doorbells.
const VECTORS_OF_A_HOST_CPU: usize = 128;

/// Open, and with DMA that reaches nothing yet.
pub struct Devices {
    devices: Vec<(Address, Device, Bars)>,
    container: Container,
    guard: bool,
}

/// Dropping it resets each function, once the guest is stopped, and then unpins the RAM.
pub struct Bus {
    functions: Vec<Function>,
    _container: Container,
    mailbox: Mailbox,
    pub warnings: Vec<String>,
}

impl Devices {
    /// `None` if nothing is lent.
    pub fn open(loan: &Loan, guard: bool) -> Result<Option<Self>, Error> {
        let Some(&first) = loan.addresses().first() else {
            return Ok(None);
        };
        let mut container = Container::new().map_err(|it| Error(first, failed("open VFIO")(it)))?;
        let mut open = |address: Address| {
            let device = container.add(address)?;
            let bars = address.bars().map_err(failed("read its BARs"))?;
            let is_shared = |&bar: &usize| bars[bar].is_some() && !device.has_whole_pages(bar);
            match (0..bars.len()).find(is_shared) {
                Some(bar) if guard => Err(Problem::SharedPage(bar, address)),
                _ => Ok((address, device, bars)),
            }
        };
        let devices = (loan.addresses().iter())
            .map(|&address| open(address).map_err(|problem| Error(address, problem)))
            .collect::<Result<_, _>>()?;
        Ok(Some(Self {
            devices,
            container,
            guard,
        }))
    }

    /// Before the guest starts. `control` is its control area's address, and `lines` are free.
    pub fn attach(
        self,
        partition: &Partition,
        ram: &GuestRam,
        control: u64,
        mut lines: Range<u32>,
        cpus: usize,
    ) -> Result<Bus, Error> {
        let Self {
            devices,
            container,
            guard,
        } = self;
        let first = devices[0].0;
        map(&container, ram).map_err(|it| Error(first, failed("give it the guest's RAM")(it)))?;

        let share = (lines.len().min(spare_vectors()) / devices.len())
            .min(VECTORS_FOR_EACH_CPU * cpus + OTHER_VECTORS);
        if share == 0 {
            return Err(Error(first, Problem::NoLines));
        }
        let mut bus = Bus {
            functions: Vec::new(),
            _container: container,
            mailbox: Mailbox::new(ram.clone(), control),
            warnings: Vec::new(),
        };
        for (address, device, bars) in devices {
            if !device.can_be_reset {
                bus.warnings.push(format!(
                    "the PCI device {address} has no reset of its own, so it may keep what the host or the guest leaves in it"
                ));
            }
            let own = lines.start..lines.start + u32::from(narrow(share));
            let function = Function::attach(address, device, bars, partition, own, guard)
                .map_err(|problem| Error(address, problem))?;
            let line_count = narrow(function.calls.len());
            bus.mailbox.add_function(cokern_function {
                domain: address.domain,
                bus: address.bus,
                devfn: address.devfn,
                first_line: narrow(lines.start as usize),
                line_count,
                reserved: 0,
            });
            lines.start += u32::from(line_count);
            bus.functions.push(function);
        }
        Ok(bus)
    }
}

/// The guest's CPUs have left the host.
fn spare_vectors() -> usize {
    // SAFETY: it touches no memory.
    let cpus = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1);
    (cpus * VECTORS_OF_A_HOST_CPU).saturating_sub(sysfs::vectors_of(vfio::DRIVER))
}

fn narrow(lines: usize) -> u16 {
    lines.try_into().expect("lines are few")
}

/// At their own addresses, since the guest knows of no IOMMU.
fn map(container: &Container, ram: &GuestRam) -> std::io::Result<()> {
    ram.extents().iter().try_for_each(|extent| {
        let memory = ram.memory().get_host_address(GuestAddress(extent.start));
        let memory = memory.expect("the mapping spans every extent");
        container.map(extent.start, memory, extent.end - extent.start)
    })
}

impl Bus {
    /// Answers the access that the guest spins on, if any. After an error, stop the guest.
    pub fn serve(&mut self) -> Result<(), BusError> {
        let Some(access) = self.mailbox.access()? else {
            return Ok(());
        };
        let function = &mut self.functions[usize::from(access.function)];
        let place = Place {
            offset: access.offset,
            size: access.size,
        };
        let result = match access.is_write {
            0 => function.read(place),
            _ => (function.write(place, access.value).map(|()| 0))
                .map_err(|cause| BusError::Interrupts(function.address, cause))?,
        };
        self.mailbox.answer(result);
        Ok(())
    }
}
