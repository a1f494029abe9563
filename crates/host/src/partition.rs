//! One descriptor of cokern.ko: the CPUs and RAM lent to one guest.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use cokern_abi as abi;

use crate::device::{control_path, ioctl};
use crate::guard::{self, Breach, Exits, NoGuard};

#[derive(Debug, thiserror::Error)]
pub enum PartitionError {
    #[error(
        "cannot open {device:?}: {0}; cokern needs root, outside any container, on a kernel that \
         is not locked down",
        device = control_path()
    )]
    Open(#[source] io::Error),
    #[error(
        "the loaded cokern.ko has interface version {0}, not {ours}; stop every guest, run \
         `rmmod cokern` and try again",
        ours = abi::COKERN_IOCTL_VERSION
    )]
    Version(u32),
    #[error(
        "cannot lend CPU {0}: the host will not take it offline ({1}); it may have just been \
         taken, or be needed for interrupts or deadline tasks; see `dmesg`, or choose another"
    )]
    LendCpu(u32, #[source] io::Error),
    #[error(
        "a CPU did not answer when stopped, so the guest's CPUs and RAM stay lent until a reboot"
    )]
    Stuck,
    #[error(
        "cannot give a region to more than {} guests that may write to it; stop one, or add :ro",
        abi::COKERN_MAX_SEATS - 1
    )]
    NoSeat,
    #[error(transparent)]
    NoGuard(#[from] NoGuard),
    #[error("cokern.ko could not {0}: {1}; see `dmesg`")]
    Other(&'static str, #[source] io::Error),
}

/// Why cokern.ko wants the guest stopped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Fault {
    #[error("it rang a doorbell line that does not exist")]
    BadLine,
    #[error("its doorbell names a CPU or a vector that is not its own")]
    BadTarget,
    #[error("the host shut down")]
    HostDown,
    /// [`Partition::breach`] says more.
    #[error("stopped by the guard")]
    Breach,
}

/// What a loader has to know of this machine.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub x2apic: bool,
    pub tsc_khz: u32,
    pub spare_apic_id: u32,
}

/// Dropping this, or dying, stops the guest and returns all that was lent.
#[derive(Debug)]
pub struct Partition {
    device: File,
    machine: Machine,
}

impl Partition {
    pub fn new() -> Result<Self, PartitionError> {
        let device = File::open(control_path()).map_err(PartitionError::Open)?;
        let mut info = abi::cokern_info::default();
        ioctl(&device, abi::COKERN_GET_INFO, &mut info)
            .map_err(|cause| PartitionError::Other("describe the machine", cause))?;
        if info.version != abi::COKERN_IOCTL_VERSION {
            return Err(PartitionError::Version(info.version));
        }
        let machine = Machine {
            x2apic: info.flags & abi::COKERN_INFO_X2APIC != 0,
            tsc_khz: info.tsc_khz,
            spare_apic_id: info.spare_apic_id,
        };
        Ok(Self { device, machine })
    }

    pub(crate) fn ioctl<T>(&self, command: u32, argument: &mut T) -> io::Result<i32> {
        ioctl(&self.device, command, argument)
    }

    fn call<T>(
        &self,
        action: &'static str,
        command: u32,
        mut argument: T,
    ) -> Result<i32, PartitionError> {
        self.ioctl(command, &mut argument)
            .map_err(|cause| PartitionError::Other(action, cause))
    }

    pub fn machine(&self) -> Machine {
        self.machine
    }

    /// Confines the guest. It comes before anything is attached.
    pub fn add_guard(&self) -> Result<(), PartitionError> {
        match self.ioctl(abi::COKERN_GUARD, &mut ()) {
            Ok(_) => Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Err(NoGuard.into()),
            Err(error) => Err(PartitionError::Other("set the guard up", error)),
        }
    }

    /// `None` for a native guest.
    fn guard_report(&self) -> Option<abi::cokern_guard_report> {
        let mut report = abi::cokern_guard_report::default();
        let outcome = self.ioctl(abi::COKERN_GET_GUARD, &mut report);
        outcome.ok().map(|_| report)
    }

    /// It comes before any other ending, which a guest could have staged to hide it.
    pub fn breach(&self) -> Option<Breach> {
        let breach = self.guard_report()?.breach;
        (breach.kind != abi::COKERN_BREACH_NONE).then_some(Breach(breach))
    }

    pub fn guard_exits(&self) -> Exits {
        (self.guard_report().as_ref()).map_or_else(Exits::new, guard::exits)
    }

    /// Returns its APIC id. The lowest CPU lent is the one that boots.
    pub fn lend_cpu(&self, cpu: u32) -> Result<u32, PartitionError> {
        let mut request = abi::cokern_lend_cpu { cpu, apic_id: 0 };
        self.ioctl(abi::COKERN_LEND_CPU, &mut request)
            .map_err(|cause| PartitionError::LendCpu(cpu, cause))?;
        Ok(request.apic_id)
    }

    /// Returns false, with nothing changed, if the host cannot part with this range.
    pub fn lend_ram(&self, range: Range<u64>) -> io::Result<bool> {
        let mut request = abi::cokern_range {
            start: range.start,
            size: range.end - range.start,
        };
        match self.ioctl(abi::COKERN_LEND_RAM, &mut request) {
            Ok(_) => Ok(true),
            Err(error) => match error.raw_os_error() {
                Some(libc::EBUSY) => Ok(false),
                Some(libc::ENOSPC) => Err(io::Error::other("the host has run short of memory")),
                _ => Err(error),
            },
        }
    }

    /// RAM below 1 MiB, which is the guest's until [`Self::booted`]. Waits while all is taken.
    pub fn lend_low_slot(&self) -> Result<Range<u64>, PartitionError> {
        let mut slot = abi::cokern_range::default();
        self.ioctl(abi::COKERN_LEND_LOW_SLOT, &mut slot)
            .map_err(|cause| PartitionError::Other("lend RAM below 1 MiB", cause))?;
        Ok(slot.start..slot.start + slot.size)
    }

    /// After [`Self::add_guard`]. The function stays open until the guest has stopped.
    pub fn lend_function(&self, function: abi::cokern_lend_function) -> Result<(), PartitionError> {
        self.call(
            "give the guest its registers",
            abi::COKERN_LEND_FUNCTION,
            function,
        )
        .map(drop)
    }

    /// A sparse file whose offsets are physical addresses. It does not keep the guest alive.
    pub fn open_ram(&self) -> Result<File, PartitionError> {
        let descriptor = self.call("open the guest's RAM", abi::COKERN_OPEN_RAM, ())?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(unsafe { File::from_raw_fd(descriptor) })
    }

    /// The guest's rings on `line` signal `eventfd`.
    pub fn bind_kick(&self, line: u32, eventfd: &impl AsRawFd) -> Result<(), PartitionError> {
        self.bind(abi::COKERN_BIND_KICK, line, eventfd)
    }

    /// Signals of `eventfd` ring the guest on `line`.
    pub fn bind_call(&self, line: u32, eventfd: &impl AsRawFd) -> Result<(), PartitionError> {
        self.bind(abi::COKERN_BIND_CALL, line, eventfd)
    }

    fn bind(&self, command: u32, line: u32, eventfd: &impl AsRawFd) -> Result<(), PartitionError> {
        let binding = abi::cokern_binding {
            line,
            eventfd: eventfd.as_raw_fd(),
        };
        self.call("bind a doorbell", command, binding).map(drop)
    }

    /// The guest may write to it if `region` is open for writing.
    pub fn attach_region(&self, region: &File) -> Result<(), PartitionError> {
        let mut request = abi::cokern_attach {
            descriptor: region.as_raw_fd(),
            ..Default::default()
        };
        match self.ioctl(abi::COKERN_ATTACH, &mut request) {
            Ok(_) => Ok(()),
            Err(error) if error.raw_os_error() == Some(libc::EUSERS) => Err(PartitionError::NoSeat),
            Err(error) => Err(PartitionError::Other("give the guest a region", error)),
        }
    }

    /// New memory for [`Self::attach_link`], here and in one other partition.
    pub fn open_link(&self) -> Result<OwnedFd, PartitionError> {
        let size = u64::from(abi::COKERN_LINK_SIZE);
        let descriptor = self.call("find RAM for a link", abi::COKERN_OPEN_LINK, size)?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
    }

    pub fn attach_link(
        &self,
        link: &OwnedFd,
        ends: abi::cokern_link_ends,
    ) -> Result<(), PartitionError> {
        let descriptor = link.as_raw_fd();
        let request = abi::cokern_attach { descriptor, ends };
        self.call("give the guest a link", abi::COKERN_ATTACH, request)
            .map(drop)
    }

    /// Waits while another guest is booting.
    pub fn start(&self, start: abi::cokern_start) -> Result<(), PartitionError> {
        self.call("start the guest's first CPU", abi::COKERN_START, start)
            .map(drop)
    }

    /// The guest's CPUs are all up, so the next guest may boot.
    pub fn booted(&self) -> Result<(), PartitionError> {
        self.call("end the guest's boot", abi::COKERN_BOOTED, ())
            .map(drop)
    }

    pub fn fault(&self) -> Result<Option<Fault>, PartitionError> {
        let code = self.call("report on the guest", abi::COKERN_GET_FAULT, ())?;
        Ok(match code.unsigned_abs() {
            abi::COKERN_FAULT_NONE => None,
            abi::COKERN_FAULT_BAD_LINE => Some(Fault::BadLine),
            abi::COKERN_FAULT_BAD_TARGET => Some(Fault::BadTarget),
            abi::COKERN_FAULT_BREACH => Some(Fault::Breach),
            _ => Some(Fault::HostDown),
        })
    }

    /// Stops every CPU. The RAM stays as the guest left it.
    pub fn stop(&self) -> Result<(), PartitionError> {
        self.call("stop the guest", abi::COKERN_STOP, ())
            .map(drop)
            .map_err(|_| PartitionError::Stuck)
    }

    /// After [`Self::stop`]. The RAM stays lent.
    pub fn reclaim_cpus(&self) -> Result<(), PartitionError> {
        self.call("give the CPUs back", abi::COKERN_RECLAIM_CPUS, ())
            .map(drop)
    }
}
