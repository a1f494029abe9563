//! The safe face of cokern.ko: [`load_modules`] brings it in, and a [`Partition`] is one guest.

mod device;
mod guard;
mod module;
mod partition;
mod process;
mod region;
pub mod state_file;

pub use device::name_field;
pub use guard::{Breach, Exits, NoGuard, check_guard};
pub use module::{ModuleError, is_loaded, load_modules, load_own_module, modprobe};
pub use partition::{Fault, Machine, Partition, PartitionError};
pub use process::Process;
pub use region::{
    RegionError, RegionInfo, check_region_is_new, create_region, list_regions, open_region,
    region_exists, region_path, remove_region,
};
