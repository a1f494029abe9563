//! Decides which CPUs and which RAM a guest gets.
//!
//! [`Topology::read`], [`HostMemory::read`] and [`read_nodes`] describe the machine; everything else is pure.

mod choose;
mod cpu_list;
mod gather;
mod memory;
mod nodes;
mod size;
mod system_file;
mod topology;

pub use choose::{Claims, CpuError, CpuRequest, Wish, choose_cpus};
pub use cpu_list::{CpuList, CpuListError, MAX_CPUS};
pub use gather::{GatherError, MAX_EXTENTS, gather};
pub use memory::{BLOCK, HostMemory, MIN_MEMORY, MemoryError};
pub use nodes::{Node, read_nodes};
pub use size::{SizeError, format_size, parse_size};
pub use system_file::ReadError;
pub use topology::{Cpu, Place, Topology};
