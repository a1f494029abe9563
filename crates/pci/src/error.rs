//! Why a function is not lent, and why one ends its guest.

use std::io;
use std::path::PathBuf;

use cokern_abi::{COKERN_MAX_FUNCTIONS, cokern_config_access};
use cokern_host::PartitionError;

use crate::Address;
use crate::ledger::VERSION;

#[derive(Debug, thiserror::Error)]
#[error("cannot lend the PCI device {0}: {1}")]
pub struct Error(pub(crate) Address, #[source] pub(crate) Problem);

fn as_options(addresses: &[Address]) -> String {
    let options: Vec<_> = addresses.iter().map(|it| format!("--pci {it}")).collect();
    options.join(" ")
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("a guest can have {COKERN_MAX_FUNCTIONS} of them; give it fewer")]
    TooMany,
    #[error("there is no such device; `lspci -D` lists them")]
    Missing,
    #[error("it is a bridge, which other devices depend on; lend a device behind it")]
    Bridge,
    #[error("it is lent to guest {0} already; stop that guest first")]
    Lent(String),
    #[error(
        "it has neither MSI nor MSI-X, and an interrupt pin cannot be lent; share it with --disk or --net instead"
    )]
    NoMsi,
    #[error(
        "no IOMMU confines its DMA; turn VT-d or AMD-Vi on in the firmware and boot with intel_iommu=on, or start the lab with --iommu"
    )]
    NoIommu,
    #[error(
        "the IOMMU cannot tell it from other devices in its group; lend them too, with {}, or move it to another slot",
        as_options(.0)
    )]
    Group(Vec<Address>),
    #[error("the host is using it: {0}")]
    InUse(#[from] crate::host_use::Use),
    #[error("a program such as QEMU has it open through VFIO; end that program first")]
    OpenElsewhere,
    #[error(
        "this machine does not remap interrupts, so it could interrupt any CPU; turn interrupt remapping on in the firmware, and boot without intremap=off"
    )]
    NoRemapping,
    #[error(
        "with --guard its interrupts must be remapped, which VFIO was told not to insist on; write 0 to {0}"
    )]
    UnsafeInterrupts(&'static str),
    #[error(
        "its BAR {0} shares a page with another device, which --guard cannot divide; boot the host with pci=resource_alignment={1}"
    )]
    SharedPage(usize, Address),
    #[error(
        "other devices have taken every doorbell line of the guest's, or every spare vector of the host's; give the guest fewer, or leave the host more CPUs"
    )]
    NoLines,
    #[error("cannot load vfio-pci: {0}; install kmod, and use a host kernel with CONFIG_VFIO_PCI")]
    Module(String),
    #[error(
        "{0:?} has version {1}, and this cokern knows {VERSION}; stop its guest with the cokern that started it"
    )]
    Version(PathBuf, u32),
    #[error("cannot {0}: {1}; see `dmesg`")]
    Io(&'static str, #[source] io::Error),
    #[error(transparent)]
    Partition(#[from] PartitionError),
}

pub fn failed<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Problem {
    move |cause| Problem::Io(action, cause.into())
}

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    #[error("garbage in the control page: PCI {0}")]
    Sequence(#[from] cokern_devices::OutOfTurn),
    #[error(
        "garbage in the control page: PCI function {} has no register of {} bytes at {:#x}",
        .0.function, .0.size, .0.offset
    )]
    Access(cokern_config_access),
    #[error("the host cannot take the interrupts of {0}: {1}; leave it more CPUs, and see `dmesg`")]
    Interrupts(Address, #[source] io::Error),
}
