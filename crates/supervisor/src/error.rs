//! Why a guest could not start, or start again.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(transparent)]
    Plan(#[from] crate::PlanError),
    #[error(transparent)]
    Payload(#[from] crate::payload::Error),
    #[error(transparent)]
    Registry(#[from] crate::RegistryError),
    #[error(transparent)]
    Kernel(#[from] cokern_kernels::Error),
    #[error(transparent)]
    Partition(#[from] cokern_host::PartitionError),
    #[error(transparent)]
    Gather(#[from] cokern_placement::GatherError),
    #[error(transparent)]
    Arguments(#[from] cokern_boot::ArgumentError),
    #[error(transparent)]
    Layout(#[from] cokern_boot::LayoutError),
    #[error(transparent)]
    Load(#[from] cokern_boot::LoadError),
    #[error(transparent)]
    Transport(#[from] cokern_devices::TransportError),
    #[error(transparent)]
    System(#[from] crate::SystemError),
    #[error(transparent)]
    Disk(#[from] cokern_disks::Error),
    #[error(transparent)]
    Region(#[from] crate::region::Error),
    #[error(transparent)]
    Network(#[from] cokern_net::Error),
    #[error(transparent)]
    Pci(#[from] cokern_pci::Error),
    #[error(transparent)]
    Served(#[from] crate::served::Error),
    #[error("cannot set up a device: {0}")]
    Device(#[from] cokern_devices::DeviceError),
    #[error(
        "cannot boot {0}: this machine runs in x2APIC mode, and that kernel lacks CONFIG_X86_X2APIC; build it with that"
    )]
    NoX2apic(String),
    #[error("cannot {0}: {1}")]
    Io(&'static str, #[source] io::Error),
}

pub fn failed<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> LaunchError {
    move |cause| LaunchError::Io(action, cause.into())
}
