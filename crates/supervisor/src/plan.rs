//! What a guest would get now. Planning changes nothing and needs no privilege.

use cokern_boot::{ExtraArguments, Needs};
use cokern_kernels::Image;
use cokern_placement::{CpuError, CpuList, HostMemory, MemoryError, ReadError, format_size};

use crate::{Placement, Record, Spec};

/// Beyond its unpacked image, the least RAM in which a kernel gets to run the agent.
const HEADROOM: u64 = 56 << 20;
/// An initrd is unpacked while it is still in RAM.
const INITRD_COPIES: u64 = 2;

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Cpus(#[from] CpuError),
    #[error(transparent)]
    Memory(#[from] MemoryError),
    #[error(transparent)]
    Kernel(#[from] cokern_kernels::Error),
    #[error(transparent)]
    Arguments(#[from] cokern_boot::ArgumentError),
    #[error(transparent)]
    System(#[from] crate::SystemError),
    #[error(
        "cannot run back ends on CPU {0}: the host does not have it; choose --backend-cpus from {1}"
    )]
    BackendCpu(u32, CpuList),
    #[error("cannot boot {release} in {}: it needs at least {}; raise --memory", format_size(*.memory), format_size(*.least))]
    TooSmall {
        release: String,
        memory: u64,
        least: u64,
    },
}

pub struct Plan {
    pub placement: Placement,
    pub(crate) image: Image,
    pub(crate) arguments: ExtraArguments,
}

impl Plan {
    pub fn new(spec: &Spec, others: &[Record]) -> Result<Self, PlanError> {
        let image = spec.kernel.read_image()?;
        spec.check_system()?;
        let arguments = spec.kernel_arguments()?;
        let initrd_size = spec.system.open_initrd()?.map_or(0, |(_, size)| size);
        // With the widest numbers, so that a line that fits here fits later.
        cokern_boot::command_line(
            8192,
            u32::MAX,
            u32::MAX,
            &arguments,
            image.header.cmdline_size,
        )?;

        let placement = Placement::new(spec, others, HostMemory::check)?;
        let memory = placement.memory;
        let least = Needs::new(&image, 0).run() + HEADROOM + INITRD_COPIES * initrd_size;
        if memory < least {
            return Err(PlanError::TooSmall {
                release: spec.kernel.release.clone(),
                memory,
                least,
            });
        }
        Ok(Self {
            placement,
            image,
            arguments,
        })
    }
}
