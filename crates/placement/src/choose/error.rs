//! Each refusal of CPUs, with its cure.

use crate::CpuList;

/// Why CPUs cannot be lent. `free` is what could be.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CpuError {
    #[error("cannot run a guest on 0 CPUs; ask for at least 1")]
    Zero,
    #[error("cannot lend every CPU: the host must keep CPU 0; {}", offer(free))]
    Every { free: CpuList },
    #[error(
        "cannot lend CPU 0: the host keeps it for its own interrupts; {}",
        offer(free)
    )]
    HostCpu { free: CpuList },
    #[error(
        "cannot lend CPU {cpu}: there is no such CPU, only {existing}; {}",
        offer(free)
    )]
    Missing {
        cpu: u32,
        existing: CpuList,
        free: CpuList,
    },
    #[error(
        "cannot lend CPU {0}: it is offline; choose another, or write 1 to \
         /sys/devices/system/cpu/cpu{0}/online"
    )]
    Offline(u32),
    #[error(
        "cannot lend CPU {cpu}: it is lent to guest {guest}; stop that guest, or {}",
        offer(free)
    )]
    Lent {
        cpu: u32,
        guest: String,
        free: CpuList,
    },
    #[error(
        "cannot lend CPU {cpu}: it is among the --backend-cpus of guest {guest}; {}",
        offer(free)
    )]
    Serving {
        cpu: u32,
        guest: String,
        free: CpuList,
    },
    #[error(
        "cannot lend CPU {cpu}: it is already lent to another guest; {}",
        offer(free)
    )]
    LentToUnknown { cpu: u32, free: CpuList },
    #[error(
        "cannot lend CPU {0}: it shares a core with CPU 0, which the host keeps; choose another \
         or pass --split-cores"
    )]
    HostCore(u32),
    #[error(
        "cannot lend CPU {cpu}: it shares a core with CPU {sibling}; ask for {whole} or pass \
         --split-cores"
    )]
    HalfCore {
        cpu: u32,
        sibling: u32,
        whole: CpuList,
    },
    #[error("cannot lend {asked} CPU{}: {reason}; {cure}", if *asked == 1 { "" } else { "s" })]
    TooMany {
        asked: u32,
        reason: String,
        cure: String,
    },
}

fn offer(free: &CpuList) -> String {
    if free.is_empty() {
        "free some CPUs first, as none is left to lend".to_owned()
    } else {
        format!("choose from {free}")
    }
}
